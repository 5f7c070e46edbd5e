"""The network that `backpass new table` writes, and its settings."""

CLASSIFIER = """\
output p = softmax(dense(h, k))
output prediction = argmax(p)
metric accuracy = prediction == y
"""
REGRESSOR = """\
# The network works in standard deviations, and the prediction is in the column's own units.
centre = data_mean(y)
spread = sqrt(data_mean((y - centre)^2))
score = sum(dense(h, 1))
output prediction = centre + spread * score
metric rmse = sqrt(batch_mean((prediction - y)^2))
metric mae = abs(prediction - y)
"""
MODEL = """\
# A {task} for a table. The data decides {sizes}.
const widths = [{width}, {width}]
const lr = 0.003

input y: {type} from {target}
input x: real[n] from {features}

h = standardize(x)
for width in widths {{
  h = dropout(relu(dense(h, width)), 0.1)
}}
{head}
train {{
  minimize {objective}
  optimizer = adam(lr = lr)
  batch = {batch}
  epochs = {epochs}
  l2 = 1e-4
  holdout = {holdout}
  patience = {patience}
}}
"""


def table_model(task: str, rows: int, columns: int, target: str, features: str) -> str:
    """The source of a "classifier" or a "regressor" for a table of so many rows and feature columns.

    `target` and `features` are what follows `from` in the declarations of the two inputs.
    """
    is_classifier, scale = task == "classifier", sum(rows > least for least in (1000, 20_000, 500_000))
    return MODEL.format(
        task=task,
        sizes="n and k" if is_classifier else "n",
        type="class(k)" if is_classifier else "real",
        target=target,
        features=features,
        head=CLASSIFIER if is_classifier else REGRESSOR,
        objective="cross_entropy(p, y)" if is_classifier else "(score - (y - centre) / spread)^2",
        width=(32, 64, 128, 256)[scale],
        batch=(32, 64, 256, 1024)[scale],
        epochs=(200, 200, 50, 20)[scale],
        holdout=(0.2, 0.2, 0.1, 0.05)[scale],
        patience=(20, 20, 5, 3)[scale],
    )
