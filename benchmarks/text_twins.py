"""Trains a language model of examples/ in PyTorch: from the same first weights, with the same settings and holdout."""

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

import backpass
from benchmarks.contenders import Setup
from benchmarks.contenders.torch_layers import Layers
from benchmarks.contenders.torch_setup import compiled, prepare
from benchmarks.example_cases import FOLDER

CONTEXT, HEADS, STEPS, HOLDOUT = 64, 4, 2000, 0.1


def _transformer(net: Layers, tokens: torch.Tensor) -> torch.Tensor:
    x = functional.embedding(tokens, net.weights["E"]) + net.weights["place"]
    for block in [name.removesuffix(".up.W") for name in net.weights if name.endswith(".up.W")]:
        x = x + net.causal_attention(f"{block}.seen", net.layer_norm(f"{block}.before_attention", x), HEADS)
        up = net.linear(f"{block}.up", net.layer_norm(f"{block}.before_mlp", x))
        x = x + net.linear(f"{block}.down", net.activate("gelu", up))
    return functional.linear(net.layer_norm("final", x), net.weights["E"])


def _lstm(net: Layers, tokens: torch.Tensor) -> torch.Tensor:
    letters = functional.embedding(tokens, net.weights["letters.E"])
    return net.linear("logits", net.recurrent("lstm", "states", letters, net.weights["states.W_h"].shape[1]))


class Twin(NamedTuple):
    logits: Callable[[Layers, torch.Tensor], torch.Tensor]
    batch: int
    peak_rate: float

    def loss(self, net: Layers, runs: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.logits(net, runs[:, :-1]).flatten(0, 1), runs[:, 1:].flatten())


TWINS = {"transformer": Twin(_transformer, 12, 0.003), "char_lstm": Twin(_lstm, 32, 0.01)}


def layers_of(model: backpass.Model) -> Layers:
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in model.params.items()}
    return Layers(weights, outputs_first=True, channels_last=False, training=True, running={})


def train(twin: Twin, net: Layers, batches: torch.Tensor, compile_it: bool = False) -> None:
    """`batches` is [steps, batch, context + 1]."""
    weights, loss = list(net.weights.values()), compiled(twin.loss, Setup(compiled=compile_it), whole=False)
    optimizer = torch.optim.AdamW(weights, betas=(0.9, 0.99), weight_decay=0.1, fused=True)
    for step, runs in enumerate(batches):
        progress = step / len(batches)
        rate = twin.peak_rate * min(progress / 0.05, 0.55 + 0.45 * math.cos(math.pi * progress))
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss(net, runs).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        optimizer.step()


def held_out_loss(example: str, text: str, steps: int = STEPS, compile_it: bool = False) -> tuple[float, float]:
    """The loss on the end of the text, and the seconds that training took."""
    prepare(Setup())
    vocabulary, numbers = np.unique(list(text), return_inverse=True)
    twin, tokens, end = TWINS[example], torch.from_numpy(numbers), round(len(text) * (1 - HOLDOUT))
    net = layers_of(backpass.load(FOLDER / f"{example}.nn", "numpy", consts={"k": len(vocabulary)}))
    runs, held_out = tokens[:end].unfold(0, CONTEXT + 1, 1), tokens[end:].unfold(0, CONTEXT + 1, CONTEXT + 1)
    batches = runs[torch.randint(len(runs), (steps, twin.batch), generator=torch.Generator().manual_seed(0))]
    start = time.perf_counter()
    train(twin, net, batches, compile_it)
    seconds = time.perf_counter() - start
    with torch.no_grad():
        return sum(twin.loss(net, part).item() * len(part) for part in held_out.split(64)) / len(held_out), seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.text_twins", description=__doc__)
    parser.add_argument("example", choices=TWINS)
    parser.add_argument("text", type=Path)
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument("--compile", action="store_true", help="use torch.compile; its time counts as training")
    args = parser.parse_args()
    loss, seconds = held_out_loss(args.example, args.text.read_text("utf-8"), args.steps, args.compile)
    print(f"valid_loss {loss:.4f} after {seconds:.1f} s of training")
