"""`backpass new EXAMPLE`, and the download of Fashion-MNIST, which comes here from a server on loopback."""

import gzip
import hashlib
import re
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from example_cases import EXAMPLES

import backpass
from backpass.datasets import fashion

NAMES = sorted(path.stem for path in EXAMPLES.glob("*.nn"))
LABELS = "t10k-labels-idx1-ubyte.gz"


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A folder that is laid out like Fashion-MNIST, with 40 images in each part."""
    folder, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for part in ("train", "t10k"):
        arrays = [random.integers(256, size=(40, 28, 28)), np.arange(40) // 4]
        for path, array in zip(fashion.paths(folder, part).values(), arrays, strict=True):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))
    return folder


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch, images):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(fashion, "SYSTEM_FOLDER", images)
    monkeypatch.setattr(fashion, "download_folder", lambda: tmp_path / "downloads")


def printed_command(printed):
    return printed.out.rpartition(": backpass ")[2].strip()


@pytest.mark.parametrize("name", NAMES)
def test_the_printed_command_runs_the_example(cli, name):
    command = printed_command(cli(f"new {name}"))
    assert Path(f"{name}.nn").read_text("utf-8") == (EXAMPLES / f"{name}.nn").read_text("utf-8")
    if command.startswith("predict"):
        assert len(cli(f"{command} --device numpy").out.splitlines()) > 4
        return
    small = "--set dim=4 --set epoch_steps=2" if command.endswith(".txt") else ""
    cli(f"{command} --device numpy --epochs 1 {small}")
    model = backpass.load(f"{name}.safetensors", device="numpy")
    assert model.is_finite
    for path in Path().glob("*-test.npz"):
        assert np.isfinite(list(model.evaluate(dict(np.load(path))).values())).all()


def test_the_examples_are_listed(cli):
    lines = cli("new").out.splitlines()
    assert [line.split()[0] for line in lines] == [*NAMES, "table", "images", "text"]
    assert all(re.fullmatch(r"\w+ +\S.{10,}\.", line) for line in lines)


def test_examples_share_a_folder_and_nothing_edited_is_lost(cli):
    cli("new mlp")
    cli("new vae")
    assert {path.name for path in Path().iterdir()} == {"mlp.nn", "vae.nn", "fashion-train.npz", "fashion-test.npz"}
    Path("fashion-test.npz").write_text("mine")
    assert "fashion-test.npz exists" in cli("new rbm", status=1).err
    assert not Path("rbm.nn").exists()
    assert Path("fashion-test.npz").read_text() == "mine"
    cli("new rbm --force")
    assert len(np.load("fashion-test.npz")["x"]) == 40


def test_the_data_goes_beside_the_model(cli):
    Path("it's here").mkdir()
    command = printed_command(cli("""new xor -o "it's here/gate.nn" """))
    assert cli(f"{command} --device numpy").out.split() == ["y", "0.0", "1.0", "1.0", "0.0"]


def test_word_pairs_come_from_any_text(cli):
    Path("book.txt").write_text("Été, hiver; 12 été! " * 5 + "rare", encoding="utf-8")
    cli("new word2vec --data book.txt")
    assert Path("vocabulary.txt").read_text("utf-8").split() == ["été", "hiver"]
    assert len(np.load("word-pairs.npz")["word"]) == 2 * (14 + 13)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("new mpl", "did you mean 'mlp'"),
        ("new mine.txt", "backpass new table --data mine.txt --target COLUMN"),
        ("new ../grammar/prelude", "there is no example"),
        ("new xor --data mine.txt", "brings its own data"),
        ("new xor --target y", "are for `backpass new table`"),
        ("new xor -o bits.npz", "the name of the example's data"),
        ("new xor -o nowhere/xor.nn", "nowhere"),
        ("new mlp --data .", "train-images-idx3-ubyte.gz"),
        ("new word2vec --data mine.txt", "too short"),
        ("new word2vec --data mine.txt -o mine.txt --force", "one of this command's inputs"),
    ],
)
def test_a_mistake_writes_nothing(cli, line, message):
    Path("mine.txt").write_text("a few words")
    assert message in cli(line, status=1).err
    assert [path.name for path in Path().iterdir()] == ["mine.txt"]


@pytest.fixture
def served(images, tmp_path, monkeypatch):
    """The folder that stands for the publisher's, on a system with no copy of its own."""
    folder = tmp_path / "served"
    folder.mkdir()
    for path in images.iterdir():
        (folder / path.name).write_bytes(path.read_bytes())
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(fashion, "ADDRESS", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(fashion, "SHA256", checksums(images))
        monkeypatch.setattr(fashion, "SYSTEM_FOLDER", tmp_path / "absent")
        yield folder
        server.shutdown()


def checksums(folder):
    return {name: hashlib.sha256(gzip.decompress((folder / name).read_bytes())).hexdigest() for name in fashion.SHA256}


def test_the_download_waits_to_be_asked_and_happens_once(cli, served):
    asking = printed_command(cli("new mlp -o mine.nn"))
    assert [path.name for path in Path().iterdir()] == ["mine.nn"]
    assert not fashion.download_folder().exists()
    assert printed_command(cli(asking)) == "train mine.nn --data fashion-train.npz"
    (served / LABELS).unlink()
    assert printed_command(cli("new vae --download")).startswith("train")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        pytest.param(lambda path: path.write_bytes(gzip.compress(b"other")), "fails its checksum", id="changed"),
        pytest.param(lambda path: path.write_bytes(path.read_bytes()[:-9]), "could not download", id="cut"),
        pytest.param(lambda path: path.write_text("<html>Sign in</html>"), "could not download", id="page"),
        pytest.param(Path.unlink, "404", id="missing"),
    ],
)
def test_a_bad_download_is_not_kept_and_can_be_repeated(cli, served, images, damage, message):
    damage(served / LABELS)
    assert message in cli("new mlp --download", status=1).err
    assert {path.name for path in fashion.download_folder().iterdir()} == fashion.SHA256.keys() - {LABELS}
    (served / LABELS).write_bytes((images / LABELS).read_bytes())
    assert printed_command(cli("new mlp --download")).startswith("train")


@pytest.mark.skipif(not fashion.SYSTEM_FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_checksums_are_those_of_the_system_copy(monkeypatch):
    monkeypatch.undo()
    assert checksums(fashion.SYSTEM_FOLDER) == fashion.SHA256
