"""Whatever a field or a counter of a saved model is changed to, the commands work or end with a message."""

import copy
import json
from functools import reduce
from operator import getitem

import numpy as np
import pytest
import safetensors.numpy

import backpass
from backpass.cli import main

SOURCE = """
input x: real[n] from rest
input y: class(k)
param a: real ~ normal(0, 1)
param b: real = a
output p = softmax(b * dense(x, k))
output best = argmax(p)
train first { minimize a^2 + x[0] }
train {
  minimize cross_entropy(p, y)
  holdout = 0.25
  patience = 5
}
"""
TABLE = "size,colour,day,y\n" + "".join(
    f"{n % 5 or ''},{['red', 'blue'][n % 2]},2024-0{n % 9 + 1}-1{n % 7},{'abc'[n % 3]}\n" for n in range(24)
)
TRAIN = "train m.nn --data t.csv --device numpy --epochs 2 -o run"
GONE = object()
VALUES = [GONE, None, "?", -1, 10**400, float("nan"), [], {}, [[]], {"?": "?"}]
TENSORS = [GONE, -1, 10**6, 2**63 - 1, 0.5, np.nan, [1, 1], []]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.nn").write_text(SOURCE)
    (tmp_path / "t.csv").write_text(TABLE)
    assert main(TRAIN.split()) == 0
    with safetensors.safe_open("run", "numpy") as file:
        return json.loads(file.metadata()["backpass"]), safetensors.numpy.load_file("run")


def write(description, state):
    safetensors.numpy.save_file(state, "run", {"backpass": json.dumps(description)})


def places(value, place=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inner:
        yield (*place, key)
        yield from places(item, (*place, key))


def changed(whole, place, value):
    whole = copy.deepcopy(whole)
    owner = reduce(getitem, place[:-1], whole)
    if value is GONE:
        del owner[place[-1]]
    else:
        owner[place[-1]] = value
    return whole


def crashes(what, *commands):
    for command in commands:
        try:
            if main(command.split()):
                break
        except Exception as error:
            yield what, command, repr(error)


PREDICT = "predict run --data t.csv --device numpy -o out.csv"
RESUME = TRAIN.replace("--epochs 2", "--epochs 3 --resume")


@pytest.mark.parametrize("values", [VALUES[:3], pytest.param(VALUES[3:], marks=pytest.mark.slow)])
def test_no_field_gives_a_traceback(saved, values):
    found = []
    for place in places(saved[0]):
        for value in values:
            write(changed(saved[0], place, value), saved[1])
            found += crashes((place, value), PREDICT, RESUME)
    assert not found, "\n".join(map(str, found))


def test_no_counter_gives_a_traceback(saved):
    counters = [name for name, value in saved[1].items() if value.dtype.kind in "iu"]
    found = []
    for name in [*counters, "run/train/gave_up", "run/train/pass", "b/follows", "stopping/latest/b"]:
        for value in TENSORS:
            write(saved[0], changed(saved[1] | {name: 0}, [name], value if value is GONE else np.array(value)))
            found += crashes((name, value), PREDICT, RESUME)
    assert len(counters) > 8 and found == []


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["table", "labels"], {}, "table.labels lacks 'k'"),
        (["table", "labels", "k"], ["a", "b"], "one label for each value of the output 'p'"),
        (["table", "labels", "k"], ["a", "b", "a"], "the same label twice"),
        (["table", "inputs", "x", "fields", 0, "fill"], "3", r"fields\[0\].fill has a value of the wrong type"),
        (["table", "inputs", "x", "fields", 0, "fill"], float("nan"), "how to read the column 'size'"),
        (["table", "outputs", "p"], "k", "'p', which is no class"),
        (["consts"], {}, "lack the size"),
        (["dtype"], "int8", "dtype"),
        ("run/stage", 1_000_000, "'run/stage' must hold a whole number from 0 to 1"),
        ("run/train/began", 1_000_000, "is past"),
        ("run/train/step", -1, "'run/train/step' must hold"),
    ],
)
def test_the_message_names_the_damage(saved, place, value, message):
    description, state = saved
    if isinstance(place, str):
        write(description, state | {place: np.array(value)})
    else:
        write(changed(description, place, value), state)
    with pytest.raises(backpass.DataError, match=f"is damaged: .*{message}"):
        backpass.load("run", device="numpy")


def test_data_means_chains_and_optimizer_states_are_held_to_their_shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = """
        input x: binary[3]
        output p = dense(standardize(x), 2)
        energy e(v: binary[3], h: binary[2]) { return -(h @ p.2.W @ v) }
        train { minimize sum(p^2) + pcd(e(v = x)) }
    """
    model, data = backpass.compile(source, device="numpy"), {"x": np.eye(3)}
    model.fit(data, epochs=1)
    model.save("run")
    with safetensors.safe_open("run", "numpy") as file:
        description, state = json.loads(file.metadata()["backpass"]), safetensors.numpy.load_file("run")
    names = [name for name, value in state.items() if value.ndim and name not in model.params]
    assert len(names) >= 6
    for name in names:
        write(description, state | {name: state[name][..., :1].copy()})  # it would broadcast
        with pytest.raises(backpass.DataError, match="with the shape"):
            backpass.load("run", device="numpy").fit(data, epochs=1)


@pytest.mark.parametrize("kernels", [{"style": "?"}, {"style": []}, {"tuning": {"workers": -1}}, {"tuning": 7}])
def test_damaged_choices_of_kernels_are_made_anew(tmp_path, monkeypatch, kernels):
    monkeypatch.chdir(tmp_path)
    backpass.compile("param w: real = 3\noutput w2 = 2 * w", device="opencl").save("run")
    with safetensors.safe_open("run", "numpy") as file:
        description = json.loads(file.metadata()["backpass"])
    write(description | {"kernels": description["kernels"] | kernels}, safetensors.numpy.load_file("run"))
    assert backpass.load("run", device="opencl").predict({})["w2"] == 6


@pytest.mark.parametrize("text", ["[" * 100_000, "1" * 5000], ids=["deep", "long"])
def test_json_past_pythons_limits(tmp_path, text):
    safetensors.numpy.save_file({}, tmp_path / "run", {"backpass": text})
    with pytest.raises(backpass.DataError, match="damaged"):
        backpass.load(tmp_path / "run")
