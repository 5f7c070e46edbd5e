"""The convolutional network that `backpass new images` writes, sized to a folder."""

import math

from backpass.base.errors import DataError
from backpass.data.images.folder import ImageFolder
from backpass.data.images.inputs import labels_in, usual_shape

LONGEST_SIDE, LAST_SIDE = 64, 4
WIDTHS = (16, 32, 64, 128)
STEPS = 3000
MODEL = """\
# A convolutional classifier for a folder of images, with a subfolder for each class. The data decides k.
input image: real{shape}  # each image is resized to this
input label: class(k)

const widths = {widths}
const shift = {shift}
const flip = {flip}  # whether a mirror image has the same class: not so for digits and letters
const lr = 0.004

centred = (image - mean(data_mean(image))) / 64
h = random_shift(centred, shift)
if flip {{ h = random_flip(h) }}
for n in widths {{
  h = relu(batch_norm(conv2d(h, n, padding = 1), axis = -1))
  h = max_pool2d(h, minimum(2, shape(h)[:2]))
}}
output p = softmax(dense(dropout(h, 0.3), k))
output prediction = argmax(p)
metric accuracy = prediction == label

train {{
  minimize -log(p[label])
  optimizer = adamw(lr = lr * minimum(0.1 + 9 * progress, 1 - progress), weight_decay = 0.05)
  batch = {batch}
  epochs = {epochs}
  holdout = {holdout}
}}
"""


def image_model(folder: ImageFolder) -> str:
    if len(labels_in(folder)) < 2:
        raise DataError(f"a classifier needs two or more classes; in {folder.path}, give each a subfolder of images")
    height, width, channels = usual_shape(folder)
    scale, count = min(LONGEST_SIDE / max(height, width), 1), len(folder.images)
    height, width = (max(round(side * scale), 1) for side in (height, width))
    blocks = max(round(math.log2(max(height, width) / LAST_SIDE)), 1)
    batch, holdout = (32, 0.2) if count < 1000 else (32, 0.1) if count < 10_000 else (64, 0.1)
    epochs = min(max(STEPS * batch // count, 8), 60)
    return MODEL.format(
        shape=[height, width, channels],
        widths=list(WIDTHS[-blocks:] if count >= 2000 else WIDTHS[:blocks]),
        shift=min(height, width) // 14,
        flip="true" if channels == 3 else "false",
        batch=batch,
        epochs=epochs,
        holdout=holdout,
    )
