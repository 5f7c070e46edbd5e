"""Models with scans, and the same models written out with `for`."""

import re

import numpy as np

HEAD = """
input xs: real[5, 3]
input words: class(6)[5]
input image: real[2, 4, 4, 1]
param W: real[4, 4] ~ uniform(-0.7, 0.7)
param U: real[4, 3] ~ uniform(-0.7, 0.7)
param E: real[6, 4] ~ uniform(-1, 1)
param K: real[2, 2] ~ uniform(-1, 1)
param b: real[4] ~ uniform(-1, 1)
energy layers(v: binary[4], f: binary[4], g: binary[4]) { return -(f @ W @ v + g @ W @ f + b @ g) }
"""
# Each leaves its value in `y`.
CASES = {
    "cell": """
        h = b
        scan x, word in xs, words {
          h = tanh(W @ h + U @ x + E[word])
          yield states = h
          yield p = softmax(E @ h)
        }
        y = sum(states * states[::-1]) + sum(h) + cross_entropy(p, words)""",
    "swap": """
        a = b
        c: real[4] = 1
        scan x in xs {
          yield before = a
          a, c = sin(W @ concat(c[:1], x)) * a, a
        }
        y = concat(flatten(before), c)""",
    "map": """
        scan x, word in xs, words {
          h = U @ x
          yield z = (E @ h)[word] * E[word] - log(softmax(E @ h)[word]) + max(h)
        }
        y = z""",
    "shared": """
        M = W
        rate = 0.9
        h = U @ xs[0]
        scan t in range(3) {
          M = M @ transpose(W) / 2 + t / 10
          rate = rate * b[0]
          h = tanh(M @ h) * rate
        }
        y = h + sum(M)""",
    "nested": """
        h = b
        scan x in xs {
          inner = h
          c: real[4] = 0.5
          scan word in words[:3] {
            inner = tanh(W @ inner + E[word] + U @ x) * c
            c = sigmoid(c + inner)
            yield steps = inner
          }
          h = h / 2 + inner
          yield tables = steps
        }
        y = sum(tables^2) + h""",
    "map of cells": """
        scan x in xs {
          h = b
          scan number in x {
            h = tanh(W @ h + number)
            yield steps = h
          }
          yield ends = h + steps[0]
        }
        y = ends""",
    "grad inside": """
        z = U @ xs[0]
        scan x in xs {
          z = z - 0.3 * grad(sum(tanh(W @ z - U @ x)^2), z)
        }
        y = z""",
    "grad twice": """
        start = xs[1, 1]
        h = b * start
        scan x in xs {
          h = tanh(W @ h + U @ x * start)
          yield states = h
        }
        y = grad(grad(sum(states^2) + h[0], start), start)""",
    "length 1": """
        h = b
        total = 0
        scan x in xs[:1] {
          h = tanh(W @ h + U @ x)
          total = total + sum(h)
          yield states = h
          yield totals = total
        }
        y = states * totals[0]""",
    "numbers": """
        level = 0
        best: class(6) = 0
        scan x in xs {
          level = level * b[1] + sum(x) + E[best, 0]
          best = argmax(E @ U @ x + level * E[:, 1])
          yield levels = level
          yield choices = best
        }
        y = levels * (choices + 1)""",
    "frames": """
        h: real[3, 3] = 0
        scan frame in image {
          h = tanh(einsum("ijuv,uv->ij", windows(pad(h, [[1, 0], [0, 1]]) + frame[:, :, 0] * b[0], [2, 2]), K))
          h = h + einsum("ijuv,uv->ij", windows(frame[:, :, 0] * b[1], [2, 2]), K)
        }
        y = h""",
    "total": """
        h = b
        total = 0
        n = 4
        scan x, word in xs, words {
          if false { n = 5 }
          h = h + U @ x
          total = total + cross_entropy(softmax(E @ tanh(h)), word)
        }
        y: real[n] = total + h""",
    "mean field": """
        h = b
        scan x in xs[:2] { h = infer(layers(v = sigmoid(U @ x * h)), steps = 3).g }
        y = h""",
    "batch mean": """
        h = b
        scan x in xs {
          a = W @ h + U @ x
          h = tanh(a - batch_mean(a))
        }
        y = h""",
}
RANDOM = np.random.default_rng(0)
DATA = {
    "xs": RANDOM.normal(size=(7, 5, 3)),
    "words": RANDOM.integers(6, size=(7, 5)),
    "image": RANDOM.normal(size=(7, 2, 4, 4, 1)),
}


def model_of(*names):
    defs = (f"def case{n}() {{{CASES[name]}\nreturn y\n}}\noutput y{n} = case{n}()\n" for n, name in enumerate(names))
    loss = " + ".join(f"sum(sin(y{n}))" for n in range(len(names)))
    return f"{HEAD}{''.join(defs)}train {{\nminimize {loss}\nbatch = 4\noptimizer = sgd(lr = 0.01)\n}}\n"


def with_for(source):
    lines, scans = [], []
    for line in map(str.strip, source.splitlines()):
        if scan := re.fullmatch(r"scan (.*) in (.*) \{", line):
            t, arrays = f"t{len(scans)}", scan[2].split(", ")
            lines.append(f"for {t} in range(size({arrays[0]}, 0)) {{")
            lines += [f"{name} = ({array})[{t}]" for name, array in zip(scan[1].split(", "), arrays, strict=True)]
            scans.append([])
        elif found := re.fullmatch(r"yield (\w+) = (.*)", line):
            name, value = found.groups()
            lines.append(f"if t{len(scans) - 1} == 0 {{ {name} = [{value}] }}")
            lines.append(f"else {{ {name} = concat({name}, [{value}]) }}")
        else:
            lines.append(line)
            scans = scans[:-1] if line == "}" else scans
    return "\n".join(lines)
