"""Models whose weights are shared across an image."""

from backpass.pictures import filters, write_grid
from gallery.pictures import grid


def _errors(studio, example, dense_example):
    """Shows a model's `error` beside that of its dense counterpart, and gives its outputs for the test images."""
    train, test = {"x": studio.fashion["x"]}, {"x": studio.fashion_test["x"]}
    dense, model = studio.train(dense_example, train), studio.train(example, train)
    dense_error, error = dense.evaluate(test)["error"], model.evaluate(test)["error"]
    studio.figure(f"parameters of {dense_example}.nn", _parameters(dense))
    studio.figure("parameters", _parameters(model))
    studio.figure(f"`error` of {dense_example}.nn", dense_error)
    studio.figure("`error`", error, "below that", error < dense_error)
    return model, model.predict({"x": test["x"][:100]})


def _count(model):
    return sum(weights.size for weights in model.params.values())


def _parameters(model):
    return f"{_count(model):,}"


def convnet(studio):
    """Convolutional classifier.

    Five convolutions with batch normalisation, trained for one cycle of the learning rate.
    """
    model = studio.train("convnet", studio.fashion)
    studio.figure("parameters", _parameters(model), "under 100,000", _count(model) < 100_000)
    studio.at_least("accuracy", model.evaluate(studio.fashion_test)["accuracy"], 0.92)
    write_grid(studio.picture("The first layer's filters"), filters(model.params["first.conv2d.W"]), columns=8)


def conv_autoencoder(studio):
    """Convolutional autoencoder.

    It and the dense autoencoder both have a code of 256 numbers. The dense one also learns to undo noise, which this
    one is spared.
    """
    _, outputs = _errors(studio, "conv_autoencoder", "autoencoder")
    caption = "Test images, and their reconstructions"
    grid(studio.picture(caption), studio.fashion_test["x"] / 255, outputs["reconstruction"])


def conv_rbm(studio):
    """Convolutional RBM.

    `error` is the squared error of one pass up and down. It has 7,744 hidden units where the dense RBM has 500, but
    they share 16 filters.
    """
    model, outputs = _errors(studio, "conv_rbm", "rbm")
    caption = "Test images in black and white, and their reconstructions"
    grid(studio.picture(caption), studio.fashion_test["x"] > 127, outputs["reconstruction"])
    write_grid(studio.picture("The filters"), filters(model.params["W"]), columns=8)
