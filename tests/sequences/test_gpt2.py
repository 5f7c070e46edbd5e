"""The transformer example with DistilGPT2's weights, against a GPT-2 that is written in PyTorch's functions."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from example_cases import EXAMPLES
from torch.nn import functional as F

import backpass

pytestmark = pytest.mark.slow
CONSTS = {"k": 50257, "dim": 768, "heads": 12, "blocks": 6, "context": 16}


def in_pytorch(w, tokens):
    def norm(x, name):
        return F.layer_norm(x, [768], w[f"transformer.{name}.weight"], w[f"transformer.{name}.bias"])

    def affine(x, name):
        return x @ w[f"transformer.{name}.weight"] + w[f"transformer.{name}.bias"]

    x = w["transformer.wte.weight"][tokens] + w["transformer.wpe.weight"][: tokens.shape[1]]
    for h in (f"h.{number}" for number in range(6)):
        parts = affine(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").chunk(3, -1)
        q, k, v = (part.unflatten(-1, (12, 64)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + affine(mixed, f"{h}.attn.c_proj")
        x = x + affine(F.gelu(affine(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc"), approximate="tanh"), f"{h}.mlp.c_proj")
    return (norm(x, "ln_f") @ w["transformer.wte.weight"].T).numpy()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    from huggingface_hub import hf_hub_download

    published = hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    renamed = tmp_path_factory.mktemp("gpt2") / "gpt2.safetensors"
    script = EXAMPLES / "pretrained/gpt2_weights.py"
    subprocess.run([sys.executable, script, published, renamed, f"--context={CONSTS['context']}"], check=True)
    yield published, renamed
    renamed.unlink()


@pytest.mark.parametrize("device", ["numpy", "opencl"])
def test_the_logits_are_pytorchs(device, files):
    source = (EXAMPLES / "transformer.nn").read_text().replace("\nlogits =", "\noutput logits =")
    model = backpass.compile(source, device, consts=CONSTS)
    model.load_weights(files[1])
    repeated = np.resize([464, 3290, 318, 257, 922], 17)
    text = np.stack([repeated, np.random.default_rng(0).integers(CONSTS["k"], size=17)])
    found = model.predict({"text": text})["logits"]
    expected = in_pytorch(safetensors.torch.load_file(files[0]), torch.tensor(text[:, :-1]))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
    # A real language model goes on with a repeated phrase, which it would not if both sides misread the weights.
    assert found[0, -5:].argmax(-1).tolist() == repeated[-5:].tolist()
