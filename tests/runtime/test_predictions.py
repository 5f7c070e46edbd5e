import numpy as np
import pytest

from backpass.base.errors import DataError
from backpass.data.predictions import write_predictions


def test_csv_has_a_column_for_each_element(tmp_path):
    outputs = {
        "μ": np.float32([0.1, 2]),
        "p": np.array([[1, 2], [3, 4]]),
        "m": np.array([[[True], [False]], [[False], [True]]]),
    }
    write_predictions(tmp_path / "out.CSV", outputs)
    assert (tmp_path / "out.CSV").read_bytes().decode() == "μ,p_0,p_1,m_0_0,m_1_0\n0.1,1,2,1,0\n2.0,3,4,0,1\n"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_csv_floats_round_trip(tmp_path, dtype):
    random = np.random.default_rng(0)
    values = (random.normal(size=(700, 100)) * 10.0 ** random.integers(-30, 30, (700, 100))).astype(dtype)
    write_predictions(tmp_path / "out.csv", {"p": values})
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "out.csv", dtype, delimiter=",", skiprows=1), values)


def test_npz_takes_any_name(tmp_path):
    outputs = {"file": np.float32([[1, 2]]), "allow_pickle": np.int32([3])}
    write_predictions(tmp_path / "out.npz", outputs)
    with np.load(tmp_path / "out.npz") as archive:
        assert list(archive) == list(outputs)
        for name, values in outputs.items():
            np.testing.assert_array_equal(archive[name], values, strict=True)


@pytest.mark.parametrize(
    ("name", "outputs", "message"),
    [
        ("out.txt", {"p": np.zeros(1)}, "must end in .csv or .npz"),
        ("out.csv", {"p": np.zeros((1, 2)), "p_1": np.zeros(1)}, "share the column p_1"),
        ("out.csv", {"p": np.zeros(2), "q": np.zeros(())}, "one value for each row"),
    ],
)
def test_refusals_leave_no_file(tmp_path, name, outputs, message):
    with pytest.raises(DataError, match=message):
        write_predictions(tmp_path / name, outputs)
    assert not list(tmp_path.iterdir())
