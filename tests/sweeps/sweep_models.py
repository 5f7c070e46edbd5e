"""Models and rows that the tests of sweeps share."""

import numpy as np

CLASSIFIER = """
const lr = 0.01
const rate = 0.25
const hidden = 5
const scale = 0.5
const weights = [1, 1, 1]
input x: real[n]
input y: class(k)
param shift: real[n] ~ normal(0, scale)
h = dropout(tanh(dense(standardize(x) + shift, hidden)), rate)
output p = softmax(dense(h, k))
metric accuracy = argmax(p) == y
train {
  minimize weights[y] * cross_entropy(p, y)
  optimizer = adam(lr = lr)
  batch = 8
  epochs = 8
  holdout = 0.3
  patience = 2
}
"""

STAGED = """
const lr = 0.1
input x: real[4]
input y: class(3)
param W: real[3, 4] ~ normal(0, 0.1)
energy rbm(v: binary[4], h: binary[3]) { return -(h @ W @ v) }
output p = softmax(dense(infer(rbm(v = x > 0)).h, 3))
metric spread = batch_mean(p[0]^2) - lr * batch_mean(p[0])^2
train first {
  minimize pcd(rbm(v = x > 0), k = 2)
  optimizer = sgd(lr = lr)
  batch = 8
  epochs = 2
}
train second {
  minimize cross_entropy(p, y)
  optimizer = momentum(lr = lr)
  batch = 16
  epochs = 3
}
"""

LINE = """
const lr = 0.01
input x: real[4]
input y: class(3)
param w: real[4] ~ normal(0, 1)
output guess = w @ x
metric close = abs(guess - y) < 1
train {
  minimize (guess - y)^2
  optimizer = sgd(lr = lr)
  batch = 4
  epochs = 4
}
"""


def rows(count=43, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, 4))
    return {"x": x, "y": (x[:, :3] + generator.normal(size=(count, 3))).argmax(1)}
