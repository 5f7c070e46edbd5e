import csv
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from PIL import Image

import backpass
from backpass.cli import checkpoints, main, tracking
from backpass.pictures import write_curves
from backpass.pictures.images import GAP
from backpass.runtime.saved import read_saved

SOURCE = """
input x: real[2, 3]
input y: class(3)
h = tanh(dense(x, 4))
output again = dense(h, 6)
output p = softmax(dense(h, 3))
metric accuracy = argmax(p) == y
train first { minimize squared_error(again, flatten(x)) }
train second {
  minimize -log(p[y])
  holdout = 0.25
}
"""
X = np.random.default_rng(0).random((40, 2, 3)).astype(np.float32)
Y = X[:, 0].argmax(1)
DATA = "--data rows.npz --device numpy"
TRAIN = f"train net.nn {DATA} --epochs 3 -o run.safetensors"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("net.nn").write_text(SOURCE)
    np.savez("rows.npz", x=X, y=Y)

    def run(line, status=0):
        assert (main(line.split()), printed := capsys.readouterr())[0] == status, printed.err
        return printed

    return run


@pytest.fixture
def figures(monkeypatch):
    """Each figure that is saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: (saved.append(figure), save(figure, *a, **k)))
    return saved


def curves(figure):
    return {(axes.get_title(), line.get_label()): list(line.get_ydata()) for axes in figure.axes for line in axes.lines}


def logged():
    return [json.loads(line) for line in Path("log.jsonl").read_text().splitlines()]


def test_the_log_and_the_plot_show_the_history(command, figures):
    command(f"{TRAIN} --log log.jsonl --plot curves.png")
    history = backpass.load("net.nn", "numpy").fit({"x": X, "y": Y}, epochs=3)
    assert logged() == history
    assert curves(figures[-1]) == {
        (f"{stage}: {name}", label): [entry[prefix + name] for entry in history if entry["stage"] == stage]
        for stage, label, prefix in [
            ("first", "training", ""),
            ("second", "training", ""),
            ("second", "validation", "valid_"),
        ]
        for name in ("loss", "accuracy")
    }
    assert Image.open("curves.png").format == "PNG"


@pytest.mark.parametrize("last_save", [0, 2, 3, 4])
def test_a_resumed_crash_has_each_epoch_once(command, figures, monkeypatch, last_save):
    line, epochs = f"{TRAIN} --log log.jsonl --plot curves.svg --resume", iter(range(1, 7))
    history = backpass.load("net.nn", "numpy").fit({"x": X, "y": Y}, epochs=3)

    def save_once_and_crash(self):
        if (epoch := next(epochs)) == last_save:
            self.save()
        if epoch == 5:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "between_steps", save_once_and_crash)
        patch.setattr(tracking.Tracking, "close", lambda self: None)
        command(line, status=1)
    assert logged() == history[:5]
    with open("log.jsonl", "a") as file:
        file.write('{"stage": "sec')
    command(line)
    assert logged() == history
    assert curves(figures[-1])["second: loss", "training"] == [entry["loss"] for entry in history[3:]]
    assert curves(figures[-1])["first: loss", "training"] == [entry["loss"] for entry in history[:3]]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--log notes.txt", "notes.txt exists"),
        ("--log notes.txt --resume", "not a log"),
        ("--log rows.npz --force", "one of this command's inputs"),
        ("--log ./run.safetensors", "a file of their own"),
        ("--log nowhere/log.jsonl", "No such file"),
        ("--plot curves.jpg", "must end in .png, .svg or .pdf"),
    ],
)
def test_a_bad_file_stops_training_before_it_starts(command, options, problem):
    Path("notes.txt").write_text("mine")
    assert problem in command(f"{TRAIN} {options}", status=1).err
    assert sorted(path.name for path in Path().iterdir()) == ["net.nn", "notes.txt", "rows.npz"]
    assert Path("notes.txt").read_text() == "mine"


def test_a_run_with_no_epoch_says_why_it_has_no_plot(command):
    assert "curves.png was not drawn" in command(f"{TRAIN} --epochs 0 --plot curves.png").err


def test_a_missing_extra_is_named(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "the extra `plots`" in command(f"{TRAIN} --plot curves.png", status=1).err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_costs_only_the_log(command):
    printed = command(f"{TRAIN} --log /dev/full")
    assert printed.err.count("warning: the log") == 1 and "saved run.safetensors" in printed.out


def test_a_long_run_keeps_few_points(command, monkeypatch):
    monkeypatch.setattr(tracking, "MOST_POINTS", 20)
    command(f"{TRAIN} --epochs 60 --plot curves.svg")
    kept = read_saved("run.safetensors").command["curves"]
    assert len(kept) <= 20
    for stage in ("first", "second"):
        epochs = [entry["epoch"] for entry in kept if entry["stage"] == stage]
        assert (epochs[0], epochs[-1]) == (1, 60) and 0 < np.diff(epochs).min() <= np.diff(epochs).max() <= 30


def test_curves_take_any_name_and_any_value(tmp_path, figures):
    history = [{"stage": "s", "epoch": n + 1, "loss": 10.0**-n, "$损失_": [np.nan, None, np.inf][n]} for n in range(3)]
    write_curves(tmp_path / "curves.png", history)
    assert [(axes.get_title(), axes.get_yscale()) for axes in figures[0].axes] == [
        ("loss", "log"),
        ("$损失_", "linear"),
    ]


def tile(path, row, column):
    """One image of 2 by 3 pixels, each of which is drawn 19 wide."""
    return np.array(Image.open(path))[GAP + row * (38 + GAP) :, GAP + column * (57 + GAP) :][:38:19, :57:19]


def test_reconstructions_stand_below_their_inputs(command):
    command(f"predict net.nn {DATA} -o grid.png --beside x")
    again = backpass.load("net.nn", "numpy").predict({"x": X})["again"]
    low, high = min(again.min(), 0), max(again.max(), 1)
    for row, line, column in [(0, 0, 0), (11, 2, 2)]:
        np.testing.assert_allclose(tile("grid.png", line, column), 255 * X[row], atol=0.51)
        np.testing.assert_allclose(
            tile("grid.png", line + 1, column).ravel(), 255 * (again[row] - low) / (high - low), atol=0.51
        )
    assert "the model's are x, y" in command(f"predict net.nn {DATA} -o grid.png --beside z", status=1).err
    assert "'y' is neither" in command(f"predict net.nn {DATA} -o grid.png --beside y", status=1).err


def test_weights_are_drawn_unit_by_unit(command):
    params = backpass.load("net.nn", "numpy").params
    assert "4 of 'h.W'" in command("export net.nn -o weights.png").err
    command("export net.nn -o decoder.png --draw again.W")
    for path, unit in [("weights.png", params["h.W"][3]), ("decoder.png", params["again.W"][:, 3])]:
        np.testing.assert_allclose(tile(path, 1, 1).ravel(), 127.5 * (1 + unit / np.abs(unit).max()), atol=0.51)


def test_eval_counts_true_against_predicted_classes(command, device_options):
    line = f"eval net.nn --data rows.npz {device_options} --confusion"
    guesses = backpass.load("net.nn", "numpy").predict({"x": X})["p"].argmax(1)
    counts = [[int(((true == Y) & (guesses == guess)).sum()) for guess in range(3)] for true in range(3)]
    result = json.loads(command(f"{line} --json").out)
    assert result["confusion matrix"] == {"output": "p", "target": "y", "labels": ["0", "1", "2"], "counts": counts}
    assert np.trace(counts) / 40 == pytest.approx(result["accuracy"])
    assert [list(map(int, row.split()[1:])) for row in command(line).out.splitlines()[-3:]] == counts
    assert "only p with y" in command(f"{line} --compare again y", status=1).err


def test_a_tables_labels_stay_text(build_reference, tmp_path, figures):
    source = (
        "input x: real\ninput y: class(k) optional\noutput p = softmax(-(x - range(k))^2)\noutput guess = argmax(p)"
    )
    model, labels = build_reference(source), ["$a^$", "=1+1", "z"]
    table = pl.DataFrame({"x": [0, 1, 1, 2, 0], "y": [*labels, "z", None]})
    model.fit(table)
    found = model.confusion(table)
    assert (found.output, found.labels, found.counts.tolist()) == ("guess", labels, [[1, 0, 0], [0, 1, 0], [0, 1, 1]])
    found.save(tmp_path / "matrix.png")
    assert [text.get_text() for text in figures[0].axes[0].get_yticklabels()] == labels
    found.save(tmp_path / "matrix.csv")
    assert list(csv.reader((tmp_path / "matrix.csv").read_text().splitlines()))[2] == ["'=1+1", "0", "1", "0"]


def test_a_tables_gaps_are_told_once_and_a_long_title_fits(command, figures):
    output = "output chance_of_a_late_payment_next_month = x[0] > 1"
    Path("net.nn").write_text(f"input x: real[2] from rest\ninput y: binary\nmetric share = y\n{output}")
    Path("rows.csv").write_text("a,b,y\n1,,0\n2,3,1\n")
    assert command("eval net.nn --data rows.csv --device numpy --confusion m.png").err.count("missing in") == 1
    title = figures[0].axes[0].title.get_window_extent()
    assert 0 <= title.x0 < title.x1 <= figures[0].bbox.width


def test_a_probability_decides_at_a_half(build_reference):
    model = build_reference("input x: real\ninput y: binary\noutput a = x\noutput p = sigmoid(x)")
    data = {"x": [-2, 0.1, 3, -1], "y": [0, 0, 1, 0]}
    assert model.confusion(data).counts.tolist() == [[2, 1], [0, 1]]
    with pytest.raises(backpass.DataError, match="'a' is no probability"):
        model.confusion(data, "a")
    with pytest.raises(backpass.DataError, match="needs rows with a class or binary input"):
        model.confusion({"x": [1]})


@pytest.mark.parametrize("channels", [1, 3])
def test_the_first_filters_are_drawn_in_their_colours_and_later_ones_by_channel(command, channels):
    source = f"""
    input x: real[9, 9, {channels}]
    first = conv2d(x, 4, kernel = 2)
    later = conv2d(first, 9, kernel = 7)
    output y = dense(later, 2)
    train {{ minimize sum(y) }}
    """
    (model := backpass.compile(source, device="numpy")).save("run.safetensors")
    shades = {name: np.rint(127.5 + 127.5 * W[0] / np.abs(W[0]).max()) for name, W in model.params.items() if W.any()}

    assert main(["export", "run.safetensors", "-o", "first.png"]) == 0
    tile = np.atleast_3d(Image.open("first.png"))[GAP : GAP + 56 : 28, GAP : GAP + 56 : 28]
    np.testing.assert_allclose(tile, shades["first.W"], atol=1)

    assert main(["export", "run.safetensors", "-o", "later.png", "--draw", "later.W"]) == 0
    picture = np.asarray(Image.open("later.png"))[GAP:, GAP:]
    for channel, (top, left) in enumerate([(0, 0), (0, 29), (29, 0), (29, 29)]):
        plane = picture[top : top + 28 : 4, left : left + 28 : 4]
        np.testing.assert_allclose(plane, shades["later.W"][..., channel], atol=1)
