"""Arrays that are read in pieces give the same bits as those that are held whole."""

import gzip
import io
import os
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest

import backpass
from backpass.cli import main
from backpass.data.files import DataSource, read_data
from backpass.runtime.core import run
from backpass.runtime.core.lazy import LazyArray
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import FileArray, OpenFile
from backpass.runtime.streaming.holding import lazy_if_large
from backpass.runtime.streaming.scratch import ScratchFile

SOURCE = """
input x: real[n]
input y: class(k) optional
input absent: real optional
z ~ normal(x - data_mean(x) + absent, 0.1)
output noisy = z
output p = softmax(dense(z, k))
train {
  minimize known(y) * cross_entropy(p, y)
  optimizer = adam(lr = 0.01 / step)
  batch = 100
  holdout = 0.1
}
"""


@contextmanager
def little_memory(room):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "ALWAYS_FITS", 0)
        patch.setattr(memory, "room", lambda: room)
        patch.setattr(LazyArray, "__array__", lambda *_, **__: pytest.fail("a whole array was loaded"))
        yield


def saved(folder, rows, dtype=np.float32):
    random = np.random.default_rng(0)
    arrays = {"x": random.normal(size=(rows, 2, 6)).astype(dtype), "y": random.integers(-1, 3, rows)}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return arrays


def opened(folder, names="xy"):
    return read_data(DataSource(name, folder / f"{name}.npy") for name in names)


@pytest.mark.parametrize(
    ("rows", "room", "dtype"),
    [(3001, 200_000, np.float64), pytest.param(160_001, 14_000_000, np.float32, marks=pytest.mark.slow)],
)
def test_streamed_rows_give_the_same_bits(build, tmp_path, monkeypatch, rows, room, dtype):
    def results(data):
        model = build(SOURCE)
        history = model.fit(data, epochs=2)
        pieces = list(model.predict_pieces(data))
        joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        np.testing.assert_equal(joined, model.predict(data, seed=0))
        return history, model.params, joined, model.evaluate(data), len(pieces) > 1

    monkeypatch.setattr(run, "PREDICTED_AT_ONCE", 2**15)
    expected = results(saved(tmp_path, rows, dtype))
    with little_memory(room):
        assert isinstance(opened(tmp_path)["x"], FileArray)
        np.testing.assert_equal(results(opened(tmp_path)), expected)
    assert expected[-1]


def test_a_mapping_is_converted_in_pieces_and_a_run_resumes_within_one(build_reference, tmp_path):
    expected, model = build_reference(SOURCE), build_reference(SOURCE)
    expected.fit(saved(tmp_path, 3001, np.float64), epochs=2)
    data = {name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "xy"}

    def interrupt(report):
        raise KeyboardInterrupt

    with little_memory(200_000):
        assert isinstance(model._rows(data)[0]["x"], LazyArray)
        with pytest.raises(KeyboardInterrupt):
            model.fit(data, epochs=2, progress=interrupt)
        model.fit(data, epochs=2, resume=True)
    np.testing.assert_equal(model.params, expected.params)


def test_a_mapping_is_read_from_its_file_only_while_that_holds_the_same_rows(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    np.save(tmp_path / "other.npy", -VALUES)
    mapping, changed = (np.load(tmp_path / "x.npy", mmap_mode=mode) for mode in "rc")
    changed[1] = 0
    views = {"slice": mapping[100:][7:4000], "strided": mapping[::2], "changed": changed}
    with little_memory(1000):
        lazy = lazy_if_large(views, "float32")
        os.replace(tmp_path / "other.npy", tmp_path / "x.npy")
        lazy["replaced"], views["replaced"] = lazy_if_large({"x": mapping}, "float32")["x"], VALUES
    assert [name for name, array in lazy.items() if isinstance(array, FileArray)] == ["slice"]
    np.testing.assert_equal({name: array[:] for name, array in lazy.items()}, views)


def test_bad_values_and_divergence_are_found_in_a_stream(build_reference, tmp_path):
    source = "input x: real[12]\nparam w: real = 1\ntrain { minimize w * sum(x * x)\nbatch = 10 }"
    x, model = saved(tmp_path, 9000)["x"], build_reference(source)
    x[7777, 1, 1] = 1e30
    with pytest.raises(backpass.TrainingError) as whole:
        build_reference(source).fit({"x": x})
    np.save(tmp_path / "x.npy", x)
    with little_memory(200_000), pytest.raises(backpass.TrainingError) as streamed:
        model.fit(opened(tmp_path, "x"))
    assert str(streamed.value) == str(whole.value)
    x[7777, 1, 1] = np.inf
    np.save(tmp_path / "x.npy", x)
    with little_memory(200_000), pytest.raises(backpass.DataError, match="has inf in row 7777 "):
        model.fit(opened(tmp_path, "x"))


def test_rows_that_form_one_batch_must_fit(build_reference, tmp_path):
    saved(tmp_path, 9000)
    with little_memory(200_000), pytest.raises(backpass.DeviceError, match="one batch of them all"):
        build_reference("input x: real[12]\noutput c = x - batch_mean(x)").predict(opened(tmp_path, "x"))


def test_a_file_that_shrinks_during_training_is_named(build, tmp_path):
    saved(tmp_path, 3001)
    with little_memory(200_000), pytest.raises(backpass.DataError, match=r"x\.npy was cut short"):
        build(SOURCE).fit(opened(tmp_path), epochs=3, progress=lambda _: os.truncate(tmp_path / "x.npy", 1000))


def npy(values, write=np.save):
    write(stream := io.BytesIO(), values)
    return stream.getvalue()


VALUES = np.arange(5000 * 6, dtype=np.int16).reshape(5000, 2, 3)
FORMS = {
    "plain": npy(VALUES),
    "big-endian": npy(VALUES.astype(">i2")),
    "fortran": npy(np.asfortranarray(VALUES)),
    "gzip": gzip.compress(npy(np.asfortranarray(VALUES)), 1),
    "npz": npy(VALUES, np.savez_compressed),
    "idx": b"\0\0\x0b\x03" + np.array(VALUES.shape, ">u4").tobytes() + VALUES.astype(">i2").tobytes(),
}


@pytest.mark.parametrize("room", [10_000, 10**7])
@pytest.mark.parametrize("form", FORMS)
def test_each_format_is_streamed_or_held(tmp_path, form, room):
    (tmp_path / "x.npy").write_bytes(FORMS[form])
    with little_memory(room):
        x = opened(tmp_path, "x")["x"]
        assert isinstance(x, FileArray) == (room < VALUES.nbytes)
        assert isinstance(x, np.memmap) == (room > VALUES.nbytes and form not in ("gzip", "npz"))
        for rows in (slice(None), slice(4990, 6000), slice(0, 0), np.array([4999, 0, 0, 3, 2, 900]), np.r_[:5000:3]):
            np.testing.assert_array_equal(x[rows], VALUES[rows])
        for contents, message in ((FORMS["plain"][:-1], "cut short"), (FORMS["plain"] + b"x", "holds more")):
            (tmp_path / "y.npy").write_bytes(contents)
            with pytest.raises(backpass.DataError, match=message):
                opened(tmp_path, "y")


def test_an_epoch_takes_about_one_read_for_each_run_of_rows(build_reference, tmp_path, monkeypatch):
    rows, sizes, read = 140_000, [], OpenFile.read
    np.save(tmp_path / "x.npy", np.zeros((rows, 200), np.uint8))
    monkeypatch.setattr(OpenFile, "read", lambda file, *args: (sizes.extend(args[1]), read(file, *args)))
    with little_memory(50_000_000):
        model = build_reference("input x: real[200]\nparam w: real = 1\ntrain { minimize w * x[0]\nbatch = 128 }")
        model.fit(opened(tmp_path, "x"), epochs=1)
    assert len(sizes) < rows / 7
    assert rows * 200 <= sum(sizes) < 1.2 * rows * 200


@pytest.mark.parametrize("output", ["out.csv", "out.npz"])
def test_predict_writes_the_same_file_in_pieces(tmp_path, monkeypatch, output):
    model, results = backpass.compile(SOURCE, device="numpy"), []
    model.fit(saved(tmp_path, 3001), epochs=0)
    model.save(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    for elements, room in ((2**20, 10**9), (2**14, 200_000)):
        monkeypatch.setattr(run, "PREDICTED_AT_ONCE", elements)
        with little_memory(room):
            assert main(["predict", "run", "--data", "x=x.npy", "-o", output, "--device", "numpy"]) == 0
        results.append(dict(np.load(output)) if output == "out.npz" else (tmp_path / output).read_text())
    np.testing.assert_equal(*results)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs a folder that is kept in memory")
def test_temporary_files_have_no_name_and_stay_out_of_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    scratch = ScratchFile()
    assert scratch.folder == "/var/tmp"
    assert os.fstat(scratch.file.fileno()).st_nlink == 0


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 9 * 1024),
        (
            {
                "cgroup": "0::/a/b\n",
                "a/b/memory.max": "max\n",
                "a/memory.max": "5000\n",
                "a/memory.stat": "anon 1000\n",
            },
            4000,
        ),
        ({"cgroup": "0::/\n", "memory.high": "700\n", "memory.stat": "file 9\nanon_thp 5\nanon 100\n"}, 600),
        (
            {
                "cgroup": "5:cpu:/\n4:memory:/docker/id\n",
                "memory/memory.limit_in_bytes": "3000\n",
                "memory/memory.stat": "rss 1\ntotal_rss 500\n",
            },
            2500,
        ),
    ],
)
def test_the_tightest_limit_decides_the_room(tmp_path, files, expected):
    for name, text in (files | {"meminfo": "MemTotal: 99 kB\nMemAvailable:     9 kB\n"}).items():
        path = tmp_path / {"cgroup": "proc/self", "meminfo": "proc"}.get(name, "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert memory.room(tmp_path) == expected


def test_epochs_of_some_steps_go_on_within_a_piece(build, tmp_path):
    held, streamed = build(SOURCE), build(SOURCE)
    history = held.fit(saved(tmp_path, 1150), steps=4, epochs=7)
    with little_memory(100_000):
        assert streamed.fit(opened(tmp_path), steps=4, epochs=7) == history
    np.testing.assert_equal(streamed.params, held.params)
