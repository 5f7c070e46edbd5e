"""Gives the weights of a GPT-2 from Hugging Face the names and the layout that ../transformer.nn has."""

import argparse
from typing import Any

from safetensors.numpy import load_file, save_file

NORMS = {"before_attention": "ln_1", "before_mlp": "ln_2"}
LINEAR = {"seen.{}_qkv": "attn.c_attn", "seen.{}_out": "attn.c_proj", "up.{}": "mlp.c_fc", "down.{}": "mlp.c_proj"}


def renamed(published: dict[str, Any], context: int | None) -> dict[str, Any]:
    theirs = {name.removeprefix("transformer."): value for name, value in published.items()}
    ours = {"E": theirs["wte.weight"], "place": theirs["wpe.weight"][:context]}
    norms = {"final": "ln_f"}
    for number in range(sum(name.endswith("ln_1.weight") for name in theirs)):
        h, block = f"h.{number + 1}" if number else "h", f"h.{number}"
        norms |= {f"{h}.{name}": f"{block}.{their_name}" for name, their_name in NORMS.items()}
        for name, their_name in LINEAR.items():
            ours[f"{h}.{name.format('W')}"] = theirs[f"{block}.{their_name}.weight"].T.copy()
            ours[f"{h}.{name.format('b')}"] = theirs[f"{block}.{their_name}.bias"]
    for name, their_name in norms.items():
        ours |= {f"{name}.gamma": theirs[f"{their_name}.weight"], f"{name}.beta": theirs[f"{their_name}.bias"]}
    return ours


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a safetensors file, such as model.safetensors of distilbert/distilgpt2")
    parser.add_argument("output")
    parser.add_argument("--context", type=int, metavar="N", help="keep the first N places (default: all)")
    args = parser.parse_args()
    save_file(renamed(load_file(args.source), args.context), args.output)
