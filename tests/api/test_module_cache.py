"""Generated modules are kept on disk, under all that they depend on."""

import pytest

import backpass
from backpass.base import disk_cache
from backpass.building import cache

SOURCE = "const c = 2\ninput x: real\noutput y = c * x"


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    requests, compile_source = [], cache.compile_source
    monkeypatch.setenv("BACKPASS_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "compile_source", lambda request: requests.append(request) or compile_source(request))
    return requests


def y_at_1(**keywords):
    return backpass.compile(SOURCE, device="numpy", **keywords).predict({"x": [1]})["y"][0]


def test_only_a_change_that_the_compiler_sees_compiles_again(compilations):
    assert [y_at_1(), y_at_1(seed=5), y_at_1(consts={"c": 3}), y_at_1(dtype="float64"), y_at_1()] == [2, 2, 3, 2, 2]
    assert len(compilations) == 3


def test_a_damaged_or_unwritable_cache_changes_no_result(compilations, tmp_path, monkeypatch):
    y_at_1()
    [stored] = (tmp_path / "modules").iterdir()
    good = stored.read_bytes()
    for damaged in (good[:100], good.replace(b"2", b"3")):
        stored.write_bytes(damaged)
        assert y_at_1() == 2
    monkeypatch.setenv("BACKPASS_CACHE", str(stored))
    assert y_at_1() == 2


def test_the_oldest_modules_make_room(compilations, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_ENTRIES", 2)
    assert [y_at_1(consts={"c": c}) for c in range(4)] == [0, 1, 2, 3]
    assert len(list((tmp_path / "modules").iterdir())) == 2
