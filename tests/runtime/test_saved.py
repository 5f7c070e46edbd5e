import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from backpass.base.errors import DataError
from backpass.runtime.saved import SavedModel, is_saved_model, read_saved, write_saved

SAVED = SavedModel(
    source="param μ: real = 0\n",
    filename="mödel.nn",
    consts={"n": np.int64(3), "widths": [4, 2], "rate": "0.1"},
    dtype="float32",
    state={
        "h.W": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "adam/μ/m": np.array(0.5),
        "step": np.array(-(2**62), np.int64),
        "seed": np.array(2**64 - 1, np.uint64),
        "empty": np.zeros((0, 3), np.float32),
    },
)


@pytest.fixture
def path(tmp_path):
    write_saved(tmp_path / "run", SAVED)
    return tmp_path / "run"


def test_round_trip(path):
    saved = read_saved(path)
    assert replace(saved, state={}) == replace(SAVED, state={})
    assert saved.state.keys() == SAVED.state.keys()
    for name, values in SAVED.state.items():
        np.testing.assert_array_equal(saved.state[name], values, strict=True)
        assert saved.state[name].flags.writeable


def test_equal_models_give_equal_files(path, tmp_path):
    write_saved(tmp_path / "again", read_saved(path))
    assert (tmp_path / "again").read_bytes() == path.read_bytes()


def test_a_file_cut_anywhere_is_an_error(path):
    contents = path.read_bytes()
    for length in range(len(contents)):
        path.write_bytes(contents[:length])
        with pytest.raises(DataError, match="cut short|not a saved model"):
            read_saved(path)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (None, "not a model that Backpass saved"),
        ({"backpass": json.dumps({"format_version": 3})}, "newer Backpass"),
        ({"backpass": json.dumps({"format_version": 1, "source": 7})}, "damaged"),
        ({"backpass": "[]"}, "damaged"),
        ({"backpass": "{"}, "damaged"),
    ],
)
def test_other_safetensors_files(path, metadata, message):
    safetensors.numpy.save_file({"W": np.zeros(2)}, path, metadata)
    with pytest.raises(DataError, match=message):
        read_saved(path)


def test_saved_models_are_told_from_source_by_content(path):
    assert is_saved_model(path)
    for source in ("", SAVED.source, "train a {\n}\n"):
        path.write_text(source)
        assert not is_saved_model(path)
