"""Stacks that no kernel was tuned for."""

import random
from collections.abc import Callable
from contextlib import suppress

from benchmarks.network_cases import log_uniform
from benchmarks.stacks.cases import Stack, parse_stack

MOST_FLOPS = 5e9  # in a step
SEQUENCE_TURNS = ("lstm", "block", "gru", "block", "rnn")


def random_image_stacks(count: int, seed: int) -> list[Stack]:
    return _drawn(_image_stack, count, seed)


def random_sequence_stacks(count: int, seed: int) -> list[Stack]:
    return _drawn(_sequence_stack, count, seed)


def _drawn(draw: Callable[[random.Random, int], list[str]], count: int, seed: int) -> list[Stack]:
    generator, stacks = random.Random(seed), []
    while len(stacks) < count:
        with suppress(ValueError):  # its windows have outgrown its image
            stack = parse_stack(f"{'-'.join(draw(generator, len(stacks)))}@{log_uniform(generator, 4, 128)}")
            stacks += [stack] * (stack.flops_per_step <= MOST_FLOPS)
    return stacks


def _image_stack(generator: random.Random, number: int) -> list[str]:
    """Two to five convolutions, on an image or, every fourth time, on a signal."""
    is_signal = number % 4 == 3
    channels = log_uniform(generator, 1, 12) if is_signal else generator.choice([1, 3])
    sides = [log_uniform(generator, 64, 1024)] if is_signal else [log_uniform(generator, 16, 64)] * 2
    words = ["x".join(map(str, [*sides, channels]))]
    kind = generator.choice(["conv", "conv", "normconv"])
    for depth in range(generator.randint(2, 5)):
        style = generator.choice(["plain", "plain", "strided", "dilated", *["depthwise"] * bool(depth)])
        kernel = generator.choice([3, 5, 7, 9] if is_signal else [2, 3, 3, 3, 4, 5])
        dilation = generator.randint(2, 3) if style == "dilated" else 1
        padding = generator.choice([0, dilation * (kernel - 1) // 2])
        options = f"k{kernel}" + "s2" * (style == "strided") + f"p{padding}" * bool(padding)
        options += f"d{dilation}" * (dilation > 1)
        if style == "depthwise":
            words.append(f"{kind}{channels}{options}g{channels}")
            options = "k1"
        channels = log_uniform(generator, 5, 96)
        words.append(f"{kind}{channels}{options}")
        if style != "strided" and generator.random() < 0.4:
            words.append(generator.choice(["max2", "max2", "max3", "avg2"]))
    return [*words, *["mean"] * generator.randint(0, 1), f"dense{log_uniform(generator, 2, 40)}"]


def _sequence_stack(generator: random.Random, number: int) -> list[str]:
    """One or two recurrent layers, or one to three transformer blocks, on tokens or on measurements."""
    length, kind = log_uniform(generator, 8, 256), SEQUENCE_TURNS[number % len(SEQUENCE_TURNS)]
    if kind == "block":
        heads = generator.randint(1, 6)
        width = heads * log_uniform(generator, 6, 48)
        body = ["positions", *[f"block{heads}"] * generator.randint(1, 3), "norm"]
    else:
        width = log_uniform(generator, 4, 100)
        body = [f"{kind}{log_uniform(generator, 10, 256)}" for _ in range(generator.choice([1, 1, 2]))]
    if generator.random() < 0.5:
        tokens = log_uniform(generator, 10, 1000)
        return [f"{length}of{tokens}", f"embed{width}", *body, f"linear{tokens}"]
    start = [f"{length}x{log_uniform(generator, 1, 40)}", *[f"linear{width}"] * (kind == "block")]
    return [*start, *body, "last", f"dense{log_uniform(generator, 2, 40)}"]
