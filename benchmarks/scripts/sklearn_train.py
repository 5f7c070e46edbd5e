"""scikit-learn, which needs all the pixels as floats at once."""

import pickle
import sys

import numpy as np
from sklearn.neural_network import MLPClassifier

from benchmarks.scripts.jobs import JOBS, read

model, _, output, *files = sys.argv[1:]
job, data = JOBS[model], read(files)
classifier = MLPClassifier(
    job.widths[1:-1],
    alpha=0,
    batch_size=job.batch,
    learning_rate_init=job.rate,
    max_iter=job.epochs,
    n_iter_no_change=job.epochs,
    random_state=0,
)
classifier.fit(np.divide(data.pop("x"), job.brightest, dtype=np.float32), data["y"])
print(f"loss {classifier.loss_:.4g}")
with open(output, "wb") as file:
    pickle.dump(classifier, file)
