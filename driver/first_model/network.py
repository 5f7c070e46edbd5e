"""The network that `backpass new table` writes. docs/first-model.md has the reasons and the scores."""

import math

CLASSIFIER = """\
votes = softmax(sum(weights([k, members, width], 4 / width) * h, axis = -1) + weights([k, members], 0.1), axis = 0)
output p = mean(votes, axis = 1)
output prediction = argmax(p)
metric accuracy = prediction == y

train {  # each member learns alone, and held-out rows judge their vote
  minimize where(training, -mean(log(votes[y])) + 3e-4 * sum(abs(relevance)), squared_error(p, onehot(y)))"""
REGRESSOR = """\
votes = sum(weights([members, width], 4 / width) * h, axis = -1) + weights([members], 0.1)
output prediction = data_mean(y) + sqrt(data_mean((y - data_mean(y))^2)) * mean(votes)
metric rmse = sqrt(batch_mean((prediction - y)^2))
metric mae = abs(prediction - y)
target = standardize(y)

train {  # each member learns alone, in standard deviations, and held-out rows judge their vote
  minimize where(training, mean((votes - target)^2) + 3e-4 * sum(abs(relevance)), (mean(votes) - target)^2)"""
MODEL = """\
# A {task} for a table: several networks that share their hidden layers, and vote. The data decides {sizes}.
input y: {type} from {target}
input x: real[n] from {features}

const members = clip(floor(2400 / n), 2, 8)
const waves = clip(floor(4800 / n), 2, 16)
const width = 96
const lr = 0.05

def weights(sizes, scale, start = 1) {{  # outside training, their average over the latest steps
  param W: real[sizes] ~ normal(0, start)
  state average: real[sizes] = W
  average := average + 6 / (step + 5) * (W - average)
  return scale * where(training, W, average)
}}

# Numbers are centred near their medians, and outliers are pulled in. Columns of 0 and 1 are only centred.
d = x - data_mean(x)
for i in range(2) {{ d = d - data_mean(sign(d)) / data_mean(1 / (abs(d) + 1e-20)) }}
z = standardize(sign(d) * log1p(abs(d) / (8 * data_mean(abs(d)^0.1)^10 + 1e-20)))
is_number = data_mean(x != 0 and x != 1) > 0
z = 4 * tanh(where(is_number, z, x - data_mean(x)) / 4)

# Each member draws two curves of each number: a line, plus slow and fast waves.
pitch = {finest}^(range(waves) / 15)
ripples = sin(outer(z, pitch) + 2 * range(waves)) * outer(is_number, 0.2 / pitch^0.35)
relevance = 1 + weights([n, 1], 1, start = 0)
basis = reshape(concat(reshape(z, [n, 1]), ripples, axis = 1) * relevance, [n, -1, 1])
h = transpose(reshape(weights([n, 2 * members, waves + 1], 1) @ basis, [2 * n, members]))
for i in range(3) {{ h = relu(h @ weights([size(h, 1), width], size(h, 1)^-0.5) + weights([members, width], 0.2)) }}
{head}
  optimizer = adamw(lr = lr, beta2 = 0.95, weight_decay = 0.01)
  batch = {batch}
  epochs = {epochs}
  holdout = {holdout}
  patience = {patience}
}}
"""


def table_model(task: str, rows: int, target: str, features: str) -> str:
    """The source of a "classifier" or a "regressor" for a table of so many rows.

    `target` and `features` are what follows `from` in the declarations of the two inputs.
    """
    is_classifier, scale = task == "classifier", sum(rows > least for least in (600, 3000, 20_000, 200_000))
    return MODEL.format(
        task=task,
        sizes="n and k" if is_classifier else "n",
        type="class(k)" if is_classifier else "real",
        target=target,
        features=features,
        finest=min(max(math.isqrt(rows) * 3 // 4, 2), 200),
        head=CLASSIFIER if is_classifier else REGRESSOR,
        batch=(32, 64, 128, 256, 512)[scale],
        epochs=(200, 200, 120, 30, 10)[scale],
        holdout=(0.15, 0.1, 0.1, 0.1, 0.05)[scale],
        patience=(40, 30, 15, 5, 2)[scale],
    )
