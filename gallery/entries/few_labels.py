"""What helps when labels are scarce."""

import numpy as np

from backpass.datasets import tasks
from backpass.pictures import filters
from gallery import problems
from gallery.pictures import grid, plot

REMEDIES = {"L1": "lasso=1e-4", "L2": "decay=1e-3", "dropout": "rate=0.5", "augmentation": "shift=1"}


def regularisation(studio):
    """Regularisation.

    One network learns the first 1,000 images by heart, and then has each remedy in turn. Overfitting shows as
    confident mistakes, so the figure to lower is the cross-entropy on the test images.
    """
    few = tasks.few_rows(studio.fashion)
    models = {"no remedy": studio.train("regularisation", few)}
    models |= {name: studio.train("regularisation", few, "--set", how, label=name) for name, how in REMEDIES.items()}
    models["early stopping"] = studio.train("early_stopping", few)
    scores = {name: model.evaluate(studio.fashion_test) for name, model in models.items()}
    for name, model in models.items():
        surprise, accuracy = scores[name]["surprise"], scores[name]["accuracy"]
        shown = f"{surprise:.3f} (accuracy {accuracy:.3f}; on the 1,000, {model.evaluate(few)['accuracy']:.3f})"
        if name == "no remedy":
            studio.figure(name, shown)
        else:
            studio.figure(name, shown, "lower than with none", surprise < scores["no remedy"]["surprise"])
    shares = [(np.abs(models[name].params["h.W"]) < 1e-3).mean() for name in ("no remedy", "L1", "L2")]
    studio.figure("hidden weights within 0.001 of 0: no remedy, L1, L2", ", ".join(f"{each:.0%}" for each in shares))
    weights = [model.params["h.W"] for model in models.values()]
    strongest = [filters(each[np.argsort(-np.linalg.norm(each, axis=1))[:14]]) for each in weights]
    grid(studio.picture(f"The strongest filters, a row each for {', '.join(models)}"), *strongest)


def semi_supervised(studio):
    """Semi-supervised learning.

    Only the first 1,000 of the 60,000 images keep their labels. The other rows add little here; the next entry has
    the clear case.
    """
    test = studio.fashion_test

    def accuracy(model):
        return (model.predict({"x": test["x"]})["p"].argmax(1) == test["y"]).mean()

    data = tasks.few_labels(studio.fashion)
    studio.at_least("accuracy", accuracy(studio.train("semi_supervised", data)), 0.81)
    alone = studio.train("semi_supervised", tasks.few_rows(studio.fashion), label="alone")
    studio.figure("from the labelled rows alone", accuracy(alone))


def clusters(studio):
    """Clusters with one label each.

    600 points in three bars, of which three have a label. The figures are for 600 fresh points.
    """
    (data, _), (fresh, truth) = problems.long_clusters(), problems.long_clusters(seed=1)
    models = [studio.train("clusters", data, "--set", "smoothness=0", label="alone"), studio.train("clusters", data)]
    alone, together = (model.predict({"x": fresh["x"]})["p"].argmax(1) for model in models)
    studio.figure("accuracy from the three labels alone", (alone == truth).mean())
    studio.at_least("with the unlabelled points", (together == truth).mean(), 0.99)
    with plot(studio.picture("The classes given to fresh points; stars are the labels"), 2, (3.4, 2.8)) as panels:
        for axes, classes, title in zip(panels, [alone, together], ["labels alone", "all points"], strict=True):
            axes.scatter(*fresh["x"].T, c=[f"C{each}" for each in classes], s=8, linewidths=0)
            axes.scatter(*data["x"][:3].T, c=["C0", "C1", "C2"], s=220, marker="*", edgecolors="black")
            axes.set_title(title)
