"""Gives the weights of a ResNet-18 from timm or torchvision the names and the layout that resnet18.nn has."""

import argparse
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

NORM = {"gamma": "weight", "beta": "bias", "running_mean": "running_mean", "running_variance": "running_var"}


def renamed(theirs: dict[str, Any], head: bool) -> dict[str, Any]:
    layers = {"stem": ("conv1", "bn1")}
    for number in range(8):
        h, block = f"h.{number + 1}" if number else "h", f"layer{number // 2 + 1}.{number % 2}"
        layers[f"{h}.first"] = f"{block}.conv1", f"{block}.bn1"
        layers[f"{h}.second"] = f"{block}.conv2", f"{block}.bn2"
        if number in (2, 4, 6):
            layers[f"{h}.shortcut"] = f"{block}.downsample.0", f"{block}.downsample.1"
    ours = {"logits.W": theirs["fc.weight"], "logits.b": theirs["fc.bias"]} if head else {}
    for layer, (conv, norm) in layers.items():
        ours[f"{layer}.conv.W"] = filters = np.moveaxis(theirs[f"{conv}.weight"], 1, -1).copy()
        ours[f"{layer}.conv.b"] = np.zeros(len(filters), filters.dtype)
        ours |= {f"{layer}.bn.{name}": theirs[f"{norm}.{their_name}"] for name, their_name in NORM.items()}
    return ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a safetensors file, such as model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("output")
    parser.add_argument("--head", action="store_true", help="keep the last layer, for ImageNet's 1,000 classes")
    args = parser.parse_args()
    save_file(renamed(load_file(args.source), args.head), args.output)
