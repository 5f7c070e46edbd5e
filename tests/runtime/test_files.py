import gzip
import io
import struct
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from backpass.base.errors import DataError
from backpass.data.files import DataSource, read_data

IDX_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
GRID = np.arange(6, dtype=np.int16).reshape(2, 3)

fuzz = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def read(*arguments):
    return read_data(DataSource.parse(str(argument)) for argument in arguments)


def idx_header(code, shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def idx(values):
    return (
        idx_header(IDX_CODES[values.dtype.name], values.shape) + values.astype(values.dtype.newbyteorder(">")).tobytes()
    )


def written(write, *args, **keywords):
    stream = io.BytesIO()
    write(stream, *args, **keywords)
    return stream.getvalue()


def npy_header(shape):
    return written(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


def zipped(contents, name="x.npy"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, contents)
    return stream.getvalue()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "no-suffix"

    def load(contents):
        path.write_bytes(contents)
        return read(f"x={path}")["x"]

    return load


def test_idx_is_big_endian_and_row_major(load):
    contents = bytes.fromhex("00000b02 00000002 00000002 0001 0100 ffff 0002")
    assert load(contents).tolist() == [[1, 256], [-1, 2]]


@fuzz
@given(
    arrays.arrays(st.sampled_from(list(IDX_CODES)), arrays.array_shapes(min_dims=0, min_side=0)),
    st.sampled_from([bytes, gzip.compress]),
)
def test_idx_round_trips(load, values, wrap):
    np.testing.assert_array_equal(load(wrap(idx(values))), values, strict=True)


@fuzz
@given(
    st.sampled_from([0, *IDX_CODES.values()]),
    st.lists(st.integers(0, 3) | st.integers(0, 2**32 - 1), max_size=4)
    | st.lists(st.just(1), min_size=60, max_size=70),
    st.binary(max_size=16),
    st.sampled_from([bytes, gzip.compress]),
)
def test_any_idx_header_gives_its_array_or_a_data_error(load, code, shape, body, wrap):
    try:
        values = load(wrap(idx_header(code, shape) + body))
    except DataError as error:
        assert "no-suffix" in str(error)
    else:
        assert (values.shape, values.nbytes) == (tuple(shape), len(body))


SAMPLES = {
    "idx": idx(GRID),
    "idx.gz": gzip.compress(idx(GRID), mtime=0),
    "npy": written(np.save, GRID),
    "npz": written(np.savez_compressed, x=GRID),
}


@pytest.mark.parametrize("form", SAMPLES)
def test_a_file_cut_anywhere_is_an_error(load, form):
    for length in range(len(SAMPLES[form])):
        with pytest.raises(DataError):
            load(SAMPLES[form][:length])


@pytest.mark.parametrize("form", SAMPLES)
@pytest.mark.parametrize("mask", [0x01, 0x0C, 0x80])
def test_a_changed_byte_gives_an_array_or_a_data_error(load, form, mask):
    for position in range(len(SAMPLES[form])):
        contents = bytearray(SAMPLES[form])
        contents[position] ^= mask
        try:
            values = load(contents)
        except DataError as error:
            assert "no-suffix" in str(error)
        else:
            assert values.shape == GRID.shape


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, zipped])
@pytest.mark.parametrize("header", [idx_header(8, (2**32 - 1,) * 3), npy_header((10**12, 784)), npy_header((9,))])
def test_a_header_that_promises_too_much(load, wrap, header):
    with pytest.raises(DataError, match="more than the file holds"):
        load(wrap(header + bytes(8)))


@pytest.mark.parametrize("wrap", [bytes, gzip.compress, zipped])
@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "<f2", ">f8"])
@pytest.mark.parametrize("order", "CF")
def test_npy_keeps_its_type_in_native_order(load, wrap, dtype, order):
    values = GRID.astype(dtype, order=order)
    expected = values.astype(values.dtype.newbyteorder("="))
    np.testing.assert_array_equal(load(wrap(written(np.save, values))), expected, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_npy_version(load, version):
    np.testing.assert_array_equal(load(written(np.lib.format.write_array, GRID, version)), GRID)


def test_a_large_and_highly_compressed_file(load):
    values = np.zeros(9_000_001, np.uint8)
    values[-1] = 7
    assert np.array_equal(load(gzip.compress(idx(values))), values)


@pytest.mark.parametrize("wrap", [bytes, zipped])
@pytest.mark.parametrize("values", [np.array([{}], object), np.array(["cat"]), np.array([1j])])
def test_pickles_and_other_values_that_are_not_numbers(load, wrap, values):
    with pytest.raises(DataError, match="booleans, integers or reals"):
        load(wrap(written(np.save, values)))


@pytest.mark.parametrize(
    "table",
    [b"a,b\n1,2\n", "a;b".encode("utf-16"), gzip.compress(b"a,b\n", mtime=0), b"PAR1", zipped("", "xl/workbook.xml")],
)
def test_a_table_is_not_one_input(load, table):
    with pytest.raises(DataError, match="a table goes with no input's name"):
        load(table)


def test_sources_combine_but_do_not_repeat(tmp_path):
    np.savez(tmp_path / "both.npz", x=GRID, μ=GRID + 1)
    np.save(tmp_path / "one.npy", GRID + 2)
    data = read(tmp_path / "both.npz", f"y={tmp_path}/one.npy")
    assert {name: values[0, 0] for name, values in data.items()} == {"x": 0, "μ": 1, "y": 2}
    assert list(read(f"μ={tmp_path}/both.npz")) == ["μ"]
    with pytest.raises(DataError, match="x is given twice"):
        read(tmp_path / "both.npz", f"x={tmp_path}/one.npy")
    with pytest.raises(DataError, match="no array named z; it holds x, μ"):
        read(f"z={tmp_path}/both.npz")
    with pytest.raises(DataError, match="say which input"):
        read(tmp_path / "one.npy")


def test_a_path_may_hold_an_equals_sign(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("fold=1.npz", x=GRID)
    assert list(read("fold=1.npz")) == ["x"]
    assert list(read("y=fold=1.npz")) == ["y"]
