"""Text files as data, and the text that a model writes."""

import csv
import io
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import backpass
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.lazy import Sliding, sliding_windows
from backpass.runtime.core.order import row_order
from backpass.runtime.core.spec import ModelSpec, Port

# The next token, from the latest two.
TRIGRAMS = """input text: class(k)[5] from characters
const lr = 0.2
param A: real[k, k] = 0
param B: real[k, k] = 0
output p = softmax(A[text[:-1]] + pad(B[text[:-2]], [[1, 0]]), axis = -1)
output echo = text
metric first = text[0] + 0
train {
  minimize -mean(log(sum(p * onehot(text[1:]), axis = -1)))
  optimizer = adam(lr = lr)
  batch = 8
  steps = 30
  epochs = 2
}
"""
ECHO = "input text: class(k)[4] from characters\noutput echo = text"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="book.txt", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def test_a_model_learns_a_text_and_goes_on_from_a_prompt(cli, device_options):
    written("=aé=b\n" * 40), written("=aé=b\n" * 2, "more.txt"), written(TRIGRAMS, "m.nn")
    cli(f"train m.nn --data book.txt --valid more.txt -o run.safetensors {device_options}")
    sample = "sample run.safetensors --device numpy --temperature 0 --length 12"
    assert cli(f"{sample} --prompt é=").out == "é=b\n=aé=b\n=aé=\n"
    cli(f"{sample} -o story.txt")
    assert Path("story.txt").read_text("utf-8") == "=aé=b\n" * 2 + "\n"
    assert "'z' in line 1" in cli(f"{sample} --prompt az", status=1).err
    rows = csv.DictReader(io.StringIO(cli("predict run.safetensors --data more.txt --device numpy").out))
    assert [row["echo"] for row in rows] == ["'=aé=b", "\n=aé="]


@pytest.mark.parametrize(("temperature", "share"), [(1, 0.8), (2, 2 / 3), (0, 1)])
def test_tokens_are_drawn_at_the_temperature(build_reference, temperature, share):
    model = build_reference("input t: class(k)[3] from characters\noutput p = onehot(t) * 0 + [0.8, 0.2]")
    model.fit(written("abab"))
    text = model.generate("b", 1000, temperature, seed=1)
    assert text[1:].count("a") / 1000 == pytest.approx(share, abs=0.04)
    assert model.generate("b", 40, temperature, seed=1) == text[:41]


@pytest.mark.parametrize(("output", "words"), [("onehot(t) * 3", "no probabilities"), ("t", "this one has none")])
def test_writing_needs_a_distribution(build_reference, output, words):
    model = build_reference(f"input t: class(k)[3] from characters\noutput p = {output}")
    model.fit(written("abab"))
    with pytest.raises(backpass.DataError, match=words):
        model.generate("a")


def test_runs_start_at_every_token_and_the_end_is_held_out_in_runs_that_do_not_overlap(build):
    text = written("".join(map(chr, range(100, 140))))
    [epoch] = build(TRIGRAMS.replace("  steps = 30\n", "")).fit(text, epochs=1, holdout=0.25)
    assert (epoch["first"], epoch["valid_first"]) == pytest.approx((np.mean(range(26)), np.mean([30, 35])))


def test_a_long_text_is_not_copied_and_early_batches_come_from_all_over_it():
    tokens = np.zeros(10**6, np.uint8)
    windows = sliding_windows(tokens, 100_000, Sliding(len(tokens), 100_000))  # 90 GB, if it were copied
    spec = ModelSpec(np.float32, {"text": Port("class", (100_000,), 2)}, {}, {}, 0, [])
    data = Dataset(spec, {"text": windows})
    order = row_order(0, 0, 1, data.rows, spread=True)[:]
    np.testing.assert_array_equal(np.sort(order), np.arange(data.rows))
    assert len(Counter(order[:20_000] // 64)) > 10_000  # of 14,063; at random, 10,671
    tokens[-1] = 2
    with pytest.raises(backpass.DataError, match="has 2 in row 900000"):
        Dataset(spec, {"text": windows})


def test_however_a_text_is_saved_it_gives_the_same_tokens(build_reference):
    text, model = "café\nau lait", build_reference(ECHO)
    model.fit(written(text))
    assert model.vocabulary == sorted(set(text))
    for saved, encoding, named in (
        (text.replace("\n", "\r\n"), "utf-8-sig", None),
        (unicodedata.normalize("NFD", text), "utf-8", None),
        (text, "utf-16", "utf-16"),
        (text, "cp1252", "cp1252"),
    ):
        assert "".join(model.predict(written(saved, encoding=encoding), encoding=named)["echo"]) == text
    for saved, encoding, words in (
        (text, "cp1252", "--encoding"),
        ("lait", "utf-16-le", "--encoding"),
        ("au\nlait!", "utf-8", "'!' in line 2"),
        ("au", "utf-8", "2 characters, and one run takes 4"),
    ):
        with pytest.raises(backpass.DataError, match=words):
            model.predict(written(saved, encoding=encoding))


def test_words_keep_the_commonest_and_an_optional_input_keeps_the_last_run(build_reference):
    model = build_reference("input w: class(6)[6] optional from words\noutput echo = w\noutput count = sum(known(w))")
    model.fit(written("the cat's hat, the cat's well-fed rat,\nthe well-fed\n"))
    model.save("run.safetensors")
    model = backpass.load("run.safetensors", "numpy")
    assert model.vocabulary == ["<unk>", "\n", ",", "cat's", "the", "well-fed"]
    found = model.predict(written("the  dog , the\ncat's the"))
    assert (found["echo"][0], found["count"].tolist()) == ("the <unk>, the\ncat's", [6, 1])


def test_a_sweep_and_a_resumed_run_read_text(cli):
    written("abcac\n" * 30), written(TRIGRAMS, "m.nn")
    best = backpass.sweep("m.nn", "book.txt", {"lr": [0, 0.2]}, device="numpy", holdout=0.2).best
    assert best.generate("bc", 3, 0) == "bcac\n"
    train = "train m.nn --data book.txt --device numpy --resume -o "
    cli(train + "cut.safetensors --epochs 1")
    assert cli(train + "cut.safetensors --epochs 2").out.split()[:4] == cli(train + "whole.safetensors").out.split()[:4]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("real[4] from characters", "runs of classes"),
        ("real past", "first axis"),
        ("class(3)[4] from word", "did you mean 'words'"),
        ('real[2] from "a" future', "straight after the type"),
    ],
)
def test_a_declaration_that_no_file_could_fill_is_a_compile_error(build_reference, line, words):
    with pytest.raises(backpass.CompileError, match=words):
        build_reference(f"input x: {line}\noutput y = x")


def test_the_first_language_model_is_sized_to_its_text(cli):
    for length, declared in ((1000, "class(2)[33]"), (300_000, "class(2)[65]")):
        cli(f"new text --data {written('ab' * (length // 2))} --force")
        assert declared in cli("check book.nn --data book.txt").out
    assert "needs 1,000 or more" in cli(f"new text --data {written('ab')} --force", status=1).err


@pytest.mark.slow
def test_the_first_language_model_learns_what_takes_several_characters_to_tell(cli):
    written("one two three, two one four. " * 40, "my book.txt", "utf-16")
    command = cli("new text --data 'my book.txt' --encoding utf-16").out.partition("to train it: backpass ")[2]
    cli(command + " --device numpy --epochs 6 --set width=32 --set blocks=1 --set lr=0.01")
    printed = cli("sample 'my book.safetensors' --prompt 'one t' --length 30 --temperature 0 --device numpy").out
    assert printed == "one two three, two one four. one tw\n"
