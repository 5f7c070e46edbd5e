"""The language model that `backpass new text` writes, sized to a text."""

from backpass.base.errors import DataError

FEWEST_CHARACTERS, LONG_TEXT = 1000, 300_000
BATCH, PASSES, MOST_STEPS, EPOCHS = 16, 12, 4000, 20
MODEL = """\
# A language model: a transformer that predicts each character from those before it. The text decides k.
# Once it is trained: backpass sample RUN --prompt "..."
const context = {context}
input text: class(k)[context + 1] from characters

const width = {width}
const blocks = {blocks}
const drop = {drop}
const lr = 0.003

def block(x) {{
  seen = attention(layer_norm(x, axis = -1), heads = 4, causal = true)
  h = x + dropout(seen, drop)
  hidden = gelu(linear(layer_norm(h, axis = -1), 4 * width))
  change = linear(hidden, width)
  return h + dropout(change, drop)
}}

param place: real[context, width] ~ normal(0, 0.3)
h = 0.3 * embed(text[:-1], width) + place
for i in range(blocks) {{ h = block(h) }}
scores = linear(layer_norm(h, axis = -1), k)
output p = softmax(scores, axis = -1)

train {{
  minimize -mean(sum(onehot(text[1:]) * log_softmax(scores, axis = -1), axis = -1))
  optimizer = adamw(lr = lr * minimum(step / 50, 1 - progress), beta2 = 0.99, weight_decay = 0.1)
  clip = 1
  batch = {batch}
  steps = {steps}
  epochs = {epochs}
  holdout = {holdout}  # the end of the text
  patience = 5
}}
"""


def text_model(text: str, name: str) -> str:
    if len(text) < FEWEST_CHARACTERS:
        raise DataError(
            f"{name} has {len(text):,} characters, and a language model needs {FEWEST_CHARACTERS:,} or more"
        )
    context, width, blocks, drop = (64, 128, 3, 0) if len(text) >= LONG_TEXT else (32, 64, 2, 0.1)
    steps = max(min(PASSES * len(text) // (BATCH * context), MOST_STEPS) // EPOCHS, 20)
    return MODEL.format(
        context=context,
        width=width,
        blocks=blocks,
        drop=drop,
        batch=BATCH,
        steps=steps,
        epochs=EPOCHS,
        holdout=min(round(100_000 / len(text), 4), 0.1) or 0.0001,
    )
