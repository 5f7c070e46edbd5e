"""Deep models made of Boltzmann machines."""

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from backpass.pictures import filters
from gallery.pictures import grid


def dbn(studio):
    """Deep belief network.

    Two RBMs learn one after the other without labels, and are then fine-tuned as a classifier.
    """
    model = studio.train("dbn", studio.fashion)
    studio.at_least("accuracy", model.evaluate(studio.fashion_test)["accuracy"], 0.87)
    grid(studio.picture("Filters of the first layer"), filters(model.params["W1"]), rows=2)


def dbm(studio):
    """Deep Boltzmann machine.

    It sees no labels. scikit-learn's logistic regression then reads the 128 means of its top layer, centred.
    Many of the samples are trousers, shoes and tops, but they are rough: some are blobs, and some only specks.
    """
    train, test = studio.fashion, studio.fashion_test
    model = studio.train("dbm", {"x": train["x"]})
    train_features, test_features = (model.predict({"x": part["x"]})["features"] for part in (train, test))
    reader = make_pipeline(StandardScaler(with_std=False), LogisticRegression(max_iter=1000))
    reader.fit(train_features, train["y"])
    studio.at_least("accuracy of logistic regression on `features`", reader.score(test_features, test["y"]), 0.75)
    grid(studio.picture("Training images, in black and white as it sees them"), train["x"] > 127)
    grid(studio.picture("Samples, after 1,000 rounds of Gibbs sampling from noise"), model.sample(56)["v"], rows=4)
