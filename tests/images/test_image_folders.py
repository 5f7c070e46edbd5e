"""Folders of images, as people really have them."""

import csv
import io
import os
import shlex
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import backpass
from backpass.data.images import pixels
from backpass.data.images.folder import ImageFolder
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import FileArray

CLASSIFIER = """input image: real[4, 6, 3]
input y: class(k)
const lr = 0.1
output p = softmax(dense(image / 255, k))
output prediction = argmax(p)
metric accuracy = prediction == y
train {
  minimize -log(p[y])
  optimizer = adam(lr = lr)
  batch = 4
  epochs = 6
}
"""
COLOURS = {"blue": (0, 0, 200), "green": (0, 200, 0), "red": (200, 0, 0)}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.nn").write_text(CLASSIFIER)


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def paint(folder, names=COLOURS, count=4):
    for name in names:
        for number in range(count):
            save(f"{folder}/{name}/{number}.png", Image.new("RGB", (8 + number, 8), COLOURS.get(name, "grey")))
    return folder


def seen(folder, shape):
    """By file, the pixels that a model gets."""
    model = backpass.compile(f"input x: real{shape}\noutput same = x", device="numpy")
    model.fit(folder)
    found = model.predict(folder)
    return dict(zip(found["file"], found["same"], strict=True))


def test_every_way_to_store_a_picture_gives_its_pixels():
    grey = np.kron(np.array([[0, 50, 100], [150, 200, 255]], np.uint8), np.ones((8, 8), np.uint8))
    picture = Image.fromarray(grey)
    for mode, ending in (("L", "PNG"), ("RGB", "JPG"), ("CMYK", "jpeg"), ("RGBA", "png"), ("LA", "png"), ("L", "bmp")):
        save(f"f/{mode}.{ending}", picture.convert(mode), quality=100)
    save("f/palette.png", picture.convert("RGB").quantize(6))
    save("f/deep.png", grey.astype(np.uint16) * 257)
    save("f/deep.tiff", (grey.astype(np.uint16) * 257).astype(">u2"))
    save("f/misnamed.jpg", picture, format="WEBP", lossless=True)
    hidden = np.where(grey == 255, 7, grey).astype(np.uint8)
    save("f/clear.png", np.dstack([hidden, hidden, hidden, np.uint8(255) * (grey != 255)]))
    save("f/keyed.png", hidden, transparency=7)
    stored = [
        grey[:, ::-1],
        grey[::-1, ::-1],
        grey[::-1],
        grey.T,
        np.rot90(grey),
        grey[::-1, ::-1].T,
        np.rot90(grey, -1),
    ]
    for orientation, turned in enumerate(stored, 2):
        (exif := Image.Exif())[0x0112] = orientation
        save(f"f/turned{orientation}.jpg", np.ascontiguousarray(turned), exif=exif, quality=100)
        save(f"f/turned{orientation}.tif", np.ascontiguousarray(turned), exif=exif)
    assert {header[:2] for header in pixels.headers(ImageFolder("f"))} == {grey.shape}
    for shape, expected in (("[h, w]", grey), ("[16, 24, 3]", np.dstack([grey] * 3))):
        found = seen("f", shape)
        assert len(found) == 26
        for name, values in found.items():
            np.testing.assert_allclose(values, expected, atol=1, err_msg=name)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [("[h, w, c]", (20, 80, 1)), ("[s, s]", (40, 40)), ("[5, w, 3]", (5, 20, 3)), ("[3, 7]", (3, 7))],
)
def test_mixed_sizes_are_resized_to_the_declared_or_the_usual_one(declared, shape):
    for width, height in ((80, 20), (400, 300), (9, 5)):
        save(f"f/{width}.jpg", Image.new("L", (width, height), 90))
    for values in seen("f", declared).values():
        np.testing.assert_array_equal(values, np.full(shape, 90))


def test_clutter_is_passed_over_and_other_files_are_counted(capsys):
    paint("f", ["red"], 1)
    save("f/red/deeper/a.png", Image.new("L", (2, 2)))
    os.symlink("..", "f/red/loop")
    for name in (".DS_Store", "red/Thumbs.db", "red/._0.png", ".cache/a.png", "__MACOSX/red/a.png", "red/b.heic"):
        Path("f", name).parent.mkdir(parents=True, exist_ok=True)
        Path("f", name).write_text("no picture")
    assert list(seen("f", "[2, 2]")) == ["red/0.png", "red/deeper/a.png"]
    assert "1 file of another kind (red/b.heic)" in capsys.readouterr().err


def huge_png():
    def chunk(contents):
        return struct.pack(">I", len(contents) - 4) + contents + struct.pack(">I", zlib.crc32(contents))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 0, 0, 0, 0)) + chunk(b"IDAT")
    )


@pytest.mark.parametrize("fault", ["empty", "cut", "huge", "gone"])
def test_a_bad_image_is_named(fault, cli):
    bad = Path(paint("f"), "red/bad.png")
    save(bad, np.random.default_rng(0).integers(0, 256, (30, 30), np.uint8))
    bad.write_bytes({"cut": bad.read_bytes()[:400], "huge": huge_png()}.get(fault, b""))
    if fault == "gone":
        bad.unlink()
        bad.symlink_to("nowhere")
    error = cli("train m.nn --data f --device numpy", status=1).err
    assert "f/red/bad.png" in error and {"huge": "150,000,000 pixels", "gone": "link"}.get(fault, "damaged") in error


def test_labels_are_saved_and_keep_their_meaning(cli, device_options):
    paint("all"), paint("some", ["red"]), paint("strange", ["red", "pink"], 1)
    save("strange/=1+1.png", Image.new("RGB", (3, 3), COLOURS["green"]))
    trained = cli(f"train m.nn --data all --valid some -o run.safetensors {device_options}")
    assert "3 classes from the subfolders: 'blue', 'green', 'red'" in trained.err
    assert ["valid_accuracy", "1"] in map(str.split, trained.out.splitlines())
    scores = cli("eval run.safetensors --data some --confusion --device numpy").out
    assert ["red", "0", "0", "4"] in map(str.split, scores.splitlines())
    rows = list(csv.DictReader(io.StringIO(cli("predict run.safetensors --data strange --device numpy").out)))
    assert list(rows[0]) == ["file", "p_blue", "p_green", "p_red", "prediction"]
    assert [(row["file"], row["prediction"]) for row in rows[::2]] == [("'=1+1.png", "green"), ("red/0.png", "red")]
    assert "=1+1.png is in no subfolder" in cli("eval run.safetensors --data strange --device numpy", status=1).err
    os.remove("strange/=1+1.png")
    assert "'pink', which is not one of" in cli("eval run.safetensors --data strange --device numpy", status=1).err


def test_numbered_subfolders_are_class_numbers_and_splits_are_no_classes(build_reference):
    model = build_reference(CLASSIFIER, consts={"k": 12})
    model.fit({"image": np.zeros((2, 4, 6, 3)), "y": [0, 1]}, epochs=1)
    assert model.arrays(paint("f", ["2", "10"], 1), ["y"])["y"].tolist() == [10, 2]
    with pytest.raises(backpass.DataError, match="trained on arrays"):
        model.evaluate(paint("named"))
    paint("set/train"), paint("set/test")
    with pytest.raises(backpass.DataError, match="such as set/train"):
        build_reference(CLASSIFIER).fit("set")


def test_a_folder_larger_than_memory_is_decoded_once_into_bytes_and_trains_alike(build_reference, monkeypatch):
    held, streamed, folder, decodes = *map(build_reference, [CLASSIFIER] * 2), ImageFolder(paint("f")), []
    history = held.fit("f", holdout=0.25)
    monkeypatch.setattr(memory, "fits", lambda size: False)
    monkeypatch.setattr("backpass.runtime.core.run.PREDICTED_AT_ONCE", 200)
    monkeypatch.setattr(pixels, "MOST_AT_ONCE", 5)
    monkeypatch.setattr(pixels, "_pixels", lambda *given, real=pixels._pixels: decodes.append(1) or real(*given))
    assert streamed.fit(folder, holdout=0.25) == history
    [rows] = folder.decoded.values()
    assert (type(rows), rows.dtype, len(decodes)) == (FileArray, np.uint8, 12)
    pieces = list(streamed.predict_pieces(folder))
    assert len(pieces) > 1 and [name for piece in pieces for name in piece["file"]] == folder.images


def test_a_sweep_gives_validation_images_the_open_sizes_of_the_training_ones():
    save("v/red/0.png", Image.new("RGB", (30, 30), COLOURS["red"]))
    source = CLASSIFIER.replace("4, 6, 3", "h, w, 3")
    best = backpass.sweep(source, paint("f"), {"lr": [0, 0.02]}, valid="v", device="numpy").best
    assert best.inputs["image"] == "real[8, 9, 3]" and best.predict("v")["prediction"].tolist() == ["red"]
    best.export("exported.py")
    best.export("exported.onnx")
    assert "'green'" in Path("exported.py").read_text()


def test_resuming_notices_another_image_or_class(cli):
    train = "train m.nn -o run.safetensors --resume --device numpy --data "
    cli(train + paint("f") + " --epochs 1")
    shutil.copytree("f", "moved")
    Path("moved/.DS_Store").touch()
    assert "epoch 2/2" in cli(train + "moved --epochs 2").err
    os.rename("f/red/0.png", "f/green/9.png")
    assert "--data f has other contents" in cli(train + "f --epochs 3", status=1).err


def test_the_first_model_for_a_folder_learns_shapes(cli):
    random = np.random.default_rng(0)
    for number in range(80):
        image, at = random.integers(0, 80, (12, 12), np.uint8), random.integers(2, 10)
        image[at] = 255
        save(f"my bars/{'up' if number % 2 else 'flat'}/{number}.png", image.T.copy() if number % 2 else image)
    command = shlex.split(cli("new images --data 'my bars/'").out.partition("to train it: backpass ")[2])
    assert command[:2] == ["train", "my bars.nn"] and "real[12, 12, 1]" in Path("my bars.nn").read_text()
    printed = cli(shlex.join(command) + " --device numpy --epochs 25").out
    assert ["valid_accuracy", "1"] in map(str.split, printed.splitlines())
    assert "two or more classes" in cli("new images --data 'my bars/up'", status=1).err


def test_one_image_is_a_folder_of_one():
    save("photos/b.PNG", Image.new("L", (2, 2), 7))
    save("photos/a.png", Image.new("L", (2, 2), 9))
    model = backpass.compile("input x: real[2, 2]\noutput y = sum(x)", device="numpy")
    assert {name: list(values) for name, values in model.predict("photos/b.PNG").items()} == {
        "file": ["b.PNG"],
        "y": [28],
    }
    with pytest.raises(backpass.DataError, match="missing.png"):
        model.predict("photos/missing.png")
