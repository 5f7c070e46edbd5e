"""Small models that between them use every primitive and each kind of kernel. No size fills a tile."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from backpass.compiler.targets.opencl.profile import Tuning


@dataclass(frozen=True)
class Check:
    name: str
    source: str
    tuning: Tuning = field(default_factory=Tuning)
    rows: int = 12  # with a batch of 7, the last is short
    consts: Mapping[str, int] = field(default_factory=dict)
    dtype: str = "float32"


NETWORK = """
const inputs = 5
const hidden = 9
const rows = 7
input x: real[inputs]
input y: class(3)
h = tanh(dense(x, hidden))
output p = softmax(dense(h, 3))
train {
  minimize cross_entropy(p, y)
  optimizer = adam(lr = 0.01, eps = 0.01)
  batch = rows
}
"""

FUNCTIONS = """
input x: real[6]
input t: real optional
param w: real[6] ~ normal(0, 1)
a = x * w
u = abs(a) + 0.5
z ~ normal(a, 1)
output smooth = concat(exp(-u), log(u), log1p(u), sqrt(u), sin(a), cos(a), tanh(a), sigmoid(a), softplus(a), u^a, z)
output small = 1e9 * concat(expm1(1e-9 * a), log1p(1e-9 * a)) + expm1(-mean(u))
output bent = concat(maximum(a, x), minimum(a, x), xlogy(u, u), a / u, log(sigmoid(a)), sign(x), floor(3 * x))
output whole = concat(round(3 * x), round(floor(7 * x) / 2), floor(9 * x) // -2, floor(9 * x) % 4, x % 0.25, erf(a))
output tests = where(x < 0 or x >= 1, x == 0, x != 0 and not x > 0.5) + (x <= 0.25) + known(t)
output divided = floor((41 * floor(3 * x)) / 41) + floor((97 * floor(x)) / 97)
output reduced = concat(max(a), min(a), logsumexp(a), argmax(x), log(softmax(a)))
train {
  minimize mean(smooth) + mean(small) + mean(bent) + mean(whole) + mean(reduced) * t
  optimizer = sgd(lr = 0.1 / (step + epoch))
  batch = 7
}
"""

MOVEMENT = """
input words: class(11)[3]
input y: class(4)
param E: real[11, 6] ~ normal(0, 1)
param M: real[3, 3, 2] ~ normal(0, 1)
e = reshape(E[words], [3, 2, 3])
m = flatten(transpose(e @ M, [2, 0, 1]))
output p = softmax(batch_norm(m[1:9:2]) + m[::-1][0:4] * [1, 2, 3, 4])
train {
  minimize -log(p[y]) + sum(p * onehot(y)) + m[y]
  optimizer = momentum(lr = 0.05)
  clip = 1
  batch = 7
}
"""

SUMS = """
input x: real[301]
param w: real[301] ~ normal(0, 1)
output s = concat(mean(x * w), max(x + w), min(x - w), mean(cumsum(pad(x * w, [[2, 1]]))) / 9)
train {
  minimize sum(s^2)
  optimizer = sgd(lr = 0.1)
  batch = 7
}
"""

WINDOWS = """
input x: real[6, 5, 2]
h = conv_transpose2d(max_pool2d(tanh(conv2d(x, 3, padding = 1)), 3, stride = 2, padding = 1), 2, stride = 2)
output s = avg_pool2d(h)
train {
  minimize mean(s^2)
  optimizer = sgd(lr = 0.1)
  batch = 7
}
"""

CHAINS = """
input x: binary[9]
param W: real[5, 9] ~ normal(0, 0.5)
param U: real[3, 5] ~ normal(0, 0.5)
energy e(v: binary[9], h: binary[5], g: binary[3]) { return -(h @ W @ v) - g @ U @ h }
output features = infer(e(v = x)).g
train {
  minimize cd(e(v = x), k = 3)
  optimizer = sgd(lr = 0.1)
  batch = 7
}
"""

SCANS = """
input x: real[2, 2, 3]
param W: real[3, 3] ~ normal(0, 0.5)
h: real[3] = 0
scan part in x {
  scan row in part { h = tanh(W @ h + row) }
  yield states = h
}
output states
train {
  minimize mean(states^2)
  optimizer = sgd(lr = 0.1)
  batch = 7
}
"""

BY_ROWS = Tuning(workers=2, block_rows=4, split_products=False)
BY_TILES = Tuning(workers=2, split_products=True)

CHECKS = [
    Check("many steps in one launch", NETWORK, Tuning(workers=1)),
    Check("tiled products", NETWORK, BY_TILES, rows=21, consts={"inputs": 21, "hidden": 19, "rows": 18}),
    Check("functions and draws", FUNCTIONS, BY_ROWS),
    Check("indexing and scatter", MOVEMENT, BY_ROWS),
    Check("long sums", SUMS, BY_TILES),
    Check("convolution and pooling", WINDOWS, BY_ROWS),
    Check("loops within a launch", CHAINS, BY_ROWS),
    Check("loops across launches", CHAINS, BY_TILES),
    Check("nested scans across launches", SCANS, BY_TILES),
]
