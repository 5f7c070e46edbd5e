"""A model file's name, and its comments, cannot change how Python reads the code that is generated from it."""

import runpy

import pytest

import backpass
from backpass.cli import main

SOURCE = """# -*- coding: latin-1 -*-
input é: real  # coding=nothing
param w: real = 3  # vim: set fileencoding=utf-16 :
output 重み = w * é  # coding: rot13
train { minimize 重み }
"""
NAMES = ["coding=v2", "coding: latin-1", "encoding=utf-16", "a\ncoding=b", "a\r1 +", "\"\"\"'''\\", "{{ 1 }}\f\udcff"]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_generated_and_exported_modules_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / f"{name}.nn").write_text(SOURCE, encoding="utf-8")
    for target in ("opencl", "numpy"):
        assert main(["compile", f"{name}.nn", "--target", target, "-o", f"{target}.py"]) == 0
        module = runpy.run_path(f"{target}.py")
        assert list(module["MODEL"].inputs) == ["é"]
    assert module["predict"](module["init"](), {"é": [2]})["重み"] == 6

    backpass.load(f"{name}.nn", device="numpy").save("saved")
    assert main(["export", "saved", "-o", "exported.py"]) == 0
    assert runpy.run_path("exported.py")["predict"]({"é": [2]})["重み"] == 6
    assert main(["export", "saved", "-o", "m.onnx"]) == 0
    for page in ("m.html", "m.tex", "m.txt"):
        assert main(["explain", f"{name}.nn", "-o", page]) == 0
