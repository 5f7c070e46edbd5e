"""One product, spelled in many ways, in turns: `python -m benchmarks.products`.

A step has the product and both of its gradients. Each spelling does the same arithmetic, so each should take as long.
"""

import argparse
import time
from statistics import median

import numpy as np

import backpass

MODEL = """
input x: real[{x}]
param b: real[{width}] = 0
param W: real[{W}] ~ normal(0, 0.05)
h = tanh(x + b)
train {{
  minimize mean(({product})^2)
  optimizer = sgd(0.01)
  batch = {batch}
}}
"""
FLOPS_PER_TURN = 2e10


def spellings(m: int, k: int, n: int, offset: int) -> dict[str, tuple[int, list[int], list[int], str]]:
    """For each, the batch, the shapes of a row and of the weight, and the product."""
    heads, rest = [8, n // 8], k - offset
    return {
        f"{m} rows": (m, [k], [k, n], "h @ W"),
        f"{m} tokens": (1, [m, k], [k, n], "h @ W"),
        f"8 rows of {m // 8} tokens": (8, [m // 8, k], [k, n], "h @ W"),
        f"a row of 8 × {m // 8}": (1, [8, m // 8, k], [k, n], "h @ W"),
        "8 heads": (m, [k], [*heads, k], 'einsum("k,hek->he", h, W)'),
        "weight transposed": (m, [k], [n, k], "h @ transpose(W)"),
        "tokens transposed": (1, [k, m], [k, n], "transpose(h) @ W"),
        "values sliced": (m, [k + offset], [k, n], f"h[{offset}:] @ W"),
        "tokens sliced": (1, [m + offset, k], [k, n], f"h[{offset}:] @ W"),
        "weight sliced": (m, [k], [k + offset, n + offset], f"h @ W[{offset}:, {offset}:]"),
        "values padded": (m, [rest], [k, n], f"pad(h, [[{offset}, 0]]) @ W"),
        "weight padded": (m, [k], [k, n - offset], f"h @ pad(W, [[0, 0], [{offset}, 0]])"),
        "values joined": (m, [k], [k, n], f"concat(h[{rest // 2}:], h[:{rest // 2}]) @ W"),
        "weight joined": (m, [k], [k, n], f"h @ concat(W[:, {offset}:], W[:, :{offset}], axis = 1)"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=3, default=[512, 256, 256], metavar=("M", "K", "N"))
    parser.add_argument("--offset", type=int, default=3)
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--schedule", choices=["cpu", "gpu"])
    options = parser.parse_args()
    (m, k, n), runs = options.sizes, {}
    if m % 8 or n % 8:
        parser.error("M and N must be multiples of 8")
    steps = max(4, int(FLOPS_PER_TURN / (6 * m * k * n) / 5))
    for name, (batch, x, W, product) in spellings(m, k, n, options.offset).items():
        source = MODEL.format(x=str(x)[1:-1], W=str(W)[1:-1], width=x[-1], product=product, batch=batch)
        rows = np.random.default_rng(0).standard_normal((steps * batch, *x), np.float32)
        runs[name] = backpass.compile(source, device="opencl", schedule=options.schedule), {"x": rows}
    times = {name: [] for name in runs}
    for _ in range(options.turns + 1):
        for name, (model, data) in runs.items():
            started = time.perf_counter()
            model.fit(data, epochs=5)
            times[name].append((time.perf_counter() - started) / (5 * steps))
    plain = next(iter(times.values()))[1:]  # the first turn builds the kernels
    print(f"{m} × {k} by {k} × {n}, on {model.device.label}")
    for name, (_, *turns) in times.items():
        ratio = median(each / first for each, first in zip(turns, plain, strict=True))
        print(f"{name:24}{1e6 * median(turns):10,.0f} µs{ratio:8.2f}")


if __name__ == "__main__":
    main()
