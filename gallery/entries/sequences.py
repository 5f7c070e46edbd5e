"""Models of texts and time series."""

from pathlib import Path

import numpy as np

from backpass.datasets.words import python_reference
from gallery.pictures import plot
from gallery.studio import BUILD

EL_NINO = Path("examples/data/el-nino.csv")


def _language_model(studio, example):
    from benchmarks.text_twins import held_out_loss  # which needs PyTorch

    text, path, end = python_reference(), BUILD / "python-reference.txt", BUILD / "python-reference-end.txt"
    path.write_text(text, encoding="utf-8")
    end.write_text(text[round(0.9 * len(text)) :], encoding="utf-8")
    model = studio.train(example, path)
    loss, (twin_loss, _) = model.evaluate(end)["loss"], held_out_loss(example, text)
    studio.figure("held-out loss of the PyTorch twin", twin_loss)
    studio.figure("held-out loss", loss, "at most 0.03 above that", loss <= twin_loss + 0.03)
    studio.passage('What it writes after "The ", at a temperature of 0.7', model.generate("The ", 400, temperature=0.7))


def transformer(studio):
    """Transformer.

    It reads Python's language reference, whose last tenth is held out. The loss is in nats for each character. The
    [twin](../benchmarks/text_twins.py) starts from the same weights, and draws other batches. See also its results
    [on Shakespeare and with GPT-2's weights](sequence-data.md#the-transformer-example).
    """
    _language_model(studio, "transformer")


def char_lstm(studio):
    """Character LSTM.

    The text, the loss and the twin are as for the [transformer](#transformer).
    """
    _language_model(studio, "char_lstm")


def row_gru(studio):
    """GRU.

    An image is a sequence of 28 rows. The target is the figure for a GRU in Fashion-MNIST's own table of results.
    """
    model = studio.train("row_gru", studio.fashion)
    studio.at_least("accuracy", model.evaluate(studio.fashion_test)["accuracy"], 0.888)


def forecaster(studio):
    """Forecaster.

    The data is NOAA's [monthly temperature of the Pacific off Peru](../examples/data/README.md#el-niño), from 1950 to
    2010. The last fifth is held out. An error is the root mean square over all six months ahead, in °C.
    """
    model = studio.train("forecaster", EL_NINO)
    celsius = np.loadtxt(EL_NINO, delimiter=",", skiprows=1, usecols=1)
    years, start = 1950 + np.arange(len(celsius)) / 12, int(np.ceil(0.8 * len(celsius)))
    history, actual = np.split(np.lib.stride_tricks.sliding_window_view(celsius[start:], 30), [24], axis=1)
    forecast = model.predict({"history": history})["forecast"]
    error, repeating, last_year = (
        np.sqrt(np.mean((guess - actual) ** 2)) for guess in (forecast, history[:, -1:], history[:, -12:-6])
    )
    studio.figure("error of repeating the last value", repeating)
    studio.figure("error of repeating the year before", last_year)
    studio.figure("error", error, "below both", error < min(repeating, last_year))
    with plot(studio.picture("The held-out years, and the forecast from three months before"), size=(6.4, 2.4)) as axes:
        axes.plot(years[start:], celsius[start:], color="0.7", linewidth=3, label="measured")
        axes.plot(years[start + 26 :][: len(forecast)], forecast[:, 2], label="forecast")
        axes.set(ylabel="°C", ylim=(18.5, 30))
        axes.legend(frameon=False, ncols=2, loc="upper left")
