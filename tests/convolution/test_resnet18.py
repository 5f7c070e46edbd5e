"""The pretrained ResNet-18, against one that is written in PyTorch's functions."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from example_cases import EXAMPLES
from numpy.testing import assert_allclose
from PIL import Image
from torch.nn import functional as F

import backpass

pytestmark = pytest.mark.slow
FOLDER = EXAMPLES / "pretrained"
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def published():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def renamed(source, path, *options):
    subprocess.run([sys.executable, FOLDER / "resnet18_weights.py", source, path, *options], check=True)
    return path


def in_pytorch(w, images):
    def layer(x, conv, norm, stride=1):
        x = F.conv2d(x, w[f"{conv}.weight"], None, stride, w[f"{conv}.weight"].shape[-1] // 2)
        return F.batch_norm(x, *(w[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")))

    x = (torch.tensor(images) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = F.max_pool2d(layer(x.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in "1234" for number in "01"):
        stride = 2 if f"{block}.downsample.0.weight" in w else 1
        y = layer(layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu(), f"{block}.conv2", f"{block}.bn2")
        x = (y + (layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride == 2 else x)).relu()
    return F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy()


@pytest.mark.parametrize("on", ["numpy", "opencl", "onnx"])
def test_the_logits_are_pytorchs(on, published, in_onnx_runtime, tmp_path):
    model = backpass.load(FOLDER / "resnet18.nn", on.replace("onnx", "numpy"), consts={"k": 1000})
    model.load_weights(renamed(published, tmp_path / "imagenet.safetensors", "--head"))
    images = np.kron(RNG.uniform(0, 235, (2, 7, 7, 3)), np.ones((32, 32, 1))) + RNG.uniform(0, 20, (2, 224, 224, 3))
    data = {"image": images.astype("f")}
    found = in_onnx_runtime(model, data) if on == "onnx" else model.predict(data)
    assert_allclose(found["logits"], in_pytorch(safetensors.torch.load_file(published), data["image"]), atol=1e-3)


def test_it_is_fine_tuned_on_a_folder(published, cli, tmp_path):
    for number in range(48):
        stripes = 127 + 100 * np.sin(np.arange(64) * RNG.uniform(0.3, 1) + RNG.uniform(0, 6))
        pixels = stripes[:, None, None] * RNG.uniform(0.5, 1, 3) + RNG.uniform(0, 20, (64, 64, 3))
        folder = tmp_path / ("train" if number < 32 else "test") / ("across", "down")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.swapaxes(0, number % 2).astype(np.uint8)).save(folder / f"{number}.png")
    start, run = renamed(published, tmp_path / "start.safetensors"), tmp_path / "run.safetensors"
    options = f"--init {start} -o {run} --set side=64 --epochs 4 --device numpy"
    printed = cli(f"train {FOLDER}/resnet18.nn --data {tmp_path}/train {options}")
    assert "left as they were: logits.W, logits.b\n" in printed.err
    assert backpass.load(run, "numpy").evaluate(tmp_path / "test")["accuracy"] > 0.9
