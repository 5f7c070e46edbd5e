import contextlib
import json
import os
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import backpass
from backpass.cli import COMMANDS

SOURCE = """\
const widths = [8]
input x: real[4]
input y: class(2)

h = x
for n in widths {
  h = tanh(dense(h, n))
}
output p = softmax(dense(h, 2))
metric accuracy = argmax(p) == y

train {
  minimize -log(p[y])
  optimizer = adam(lr = 0.05)
  batch = 16
  epochs = 5
}
"""
X = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.uint8)
BACKPASS = [sys.executable, "-m", "backpass"]
TRAIN = "train net.nn --data rows.npz --device numpy"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.nn").write_text(SOURCE)
    np.savez("rows.npz", x=X, y=Y)
    np.save("x.npy", X)
    np.save("y.npy", Y)


def in_process_of_its_own(line, **options):
    return subprocess.run([*BACKPASS, *line.split()], capture_output=True, text=True, **options)


def test_help_loads_nothing_heavy():
    code = "import sys, backpass.cli; backpass.cli.main(['--help']); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert words >= set(COMMANDS)
    assert not words & {"numpy", "lark", "pyopencl"}


def test_the_bare_command_lists_the_others_and_gives_its_version(cli):
    assert set(cli("").out.split()) >= set(COMMANDS)
    assert "--version" in cli("--help").out
    assert cli("--version").out == f"backpass {version('backpass')}\n"


def test_training_needs_nothing_that_only_unix_has():
    code = """if True:
        import os, signal, sys
        import numpy, subprocess  # these have asked already what the system is
        sys.platform = "win32"
        sys.modules.update(fcntl=None, resource=None, pwd=None, grp=None, termios=None)
        for name in "sysconf sched_getaffinity sched_setaffinity posix_fadvise pread getuid major uname".split():
            vars(os).pop(name, None)
        del signal.SIGHUP, signal.SIGPIPE
        from backpass.cli import main
        sys.exit(any(main(line.split()) for line in sys.argv[1:]))
    """
    lines = ["new xor", f"{TRAIN} -o run", "predict run --data x=x.npy --device numpy -o out.csv"]
    subprocess.run([sys.executable, "-c", code, *lines], check=True)
    assert len(Path("out.csv").read_text().splitlines()) == 1 + len(X)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(cli, command):
    assert cli(f"{command} --help").out.startswith(f"usage: backpass {command}")


@pytest.mark.parametrize(
    "line", ["fly", "check", "train net.nn", "check net.nn --set n", f"{TRAIN} --batch 0", f"{TRAIN} --seed -1"]
)
def test_usage_mistakes_exit_with_2(cli, line):
    assert "usage:" in cli(line, status=2).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check absent.nn", "absent.nn"),
        ("train net.nn --device numpy --data x=absent.npy", "absent.npy"),
        (f"{TRAIN} --data x=x.npy", "given twice"),
        (f"{TRAIN} --data extra=x.npy", "extra"),
        (f"{TRAIN} --device cuda", "unknown device"),
        ("predict net.nn --data rows.npz -o out.txt", ".csv or .npz"),
        ("tune net.nn --device numpy", "OpenCL device"),
        ("tune net.nn --data x=x.npy", "needs the input 'y'"),
        ("sample net.nn --draw p", "FILE.png"),
        ("eval net.nn --data rows.npz --steps 5", "--likelihood"),
    ],
)
def test_other_mistakes_exit_with_1(cli, line, message):
    printed = cli(line, status=1)
    assert message in printed.err.splitlines()[-1]
    assert not printed.out


def test_a_compile_error_starts_with_its_place(cli):
    Path("bad.nn").write_text("input x: real[4]\noutput p = unheard_of(x)\n")
    assert cli("check bad.nn", status=1).err.startswith("bad.nn:2:12: error:")


def test_check_lists_parameters_and_takes_constants(cli):
    assert "58 parameters" in cli("check net.nn").out
    listing = cli("check net.nn --set widths=[3,5]").out
    assert "real[5, 3]" in listing
    assert "47 parameters" in listing


def test_check_shows_warnings(cli):
    Path("idle.nn").write_text(SOURCE + "param idle: real = 0\noutput q = idle * x\n")
    assert "warning" in cli("check idle.nn").err


@pytest.mark.parametrize(("target", "word"), [("numpy", "def predict"), ("opencl", "kernel void")])
def test_compile_writes_a_file_or_standard_output(cli, target, word):
    text = cli(f"compile net.nn --target {target}").out
    assert word in text
    assert not cli(f"compile net.nn --target {target} -o net.py").out
    assert Path("net.py").read_text() == text


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_compile_takes_a_schedule(cli, style):
    assert ("#define THREADS" in cli(f"compile net.nn --target opencl --schedule {style}").out) == (style == "gpu")


@pytest.mark.parametrize("line", ["train", "eval", "predict", "gradcheck", "tune"])
def test_the_schedule_reaches_the_compiler(cli, monkeypatch, line):
    def refuse(routine, machine):
        raise backpass.DeviceError(f"asked for the {machine.profile.style} style")

    monkeypatch.setattr("backpass.compiler.targets.opencl.schedule.schedule", refuse)
    assert "gpu style" in cli(f"{line} net.nn --data rows.npz --device opencl --schedule gpu", status=1).err


def test_compile_emits_each_stage(cli):
    from backpass.compiler import STAGES

    for stage in STAGES:
        assert cli(f"compile net.nn --target opencl --emit {stage}").out.strip()


def test_train_eval_predict(cli):
    trained = cli("train net.nn --device numpy --data x=x.npy y=y.npy --valid rows.npz -o run.safetensors --epochs 4")
    assert trained.err.startswith("device: numpy\n")
    epochs = [line for line in trained.err.splitlines() if "epoch" in line]
    assert len(epochs) == 4
    assert "4/4" in epochs[-1] and "valid_accuracy" in epochs[-1]
    assert "\r" not in trained.err
    assert trained.out.endswith("saved run.safetensors\n")

    model = backpass.load("run.safetensors", device="numpy")
    scores = json.loads(cli("eval run.safetensors --data rows.npz --device numpy --json").out)
    assert scores == model.evaluate({"x": X, "y": Y})
    assert scores["accuracy"] > 0.9
    assert cli("eval run.safetensors --data rows.npz --device numpy").out.split()[::2] == list(scores)

    predict = "predict run.safetensors --data x=x.npy --device numpy"
    expected = model.predict({"x": X})["p"]
    table = cli(predict).out
    assert table.startswith("p_0,p_1\n")
    cli(f"{predict} -o out.csv")
    cli(f"{predict} -o out.npz")
    assert Path("out.csv").read_text() == table
    np.testing.assert_array_equal(np.loadtxt("out.csv", np.float32, delimiter=",", skiprows=1), expected)
    np.testing.assert_array_equal(np.load("out.npz")["p"], expected)


def test_train_options_mean_what_they_do_in_python(cli):
    cli(f"{TRAIN} --seed 3 --epochs 2 --batch 7 --dtype float64 --set widths=[5]")
    model = backpass.load("net.nn", device="numpy", seed=3, dtype="float64", consts={"widths": [5]})
    model.fit({"x": X, "y": Y}, epochs=2, batch=7)
    np.testing.assert_equal(dict(backpass.load("net.safetensors", device="numpy").params), dict(model.params))
    assert "37 parameters" in cli("check net.safetensors").out


def test_the_model_may_follow_the_data(cli):
    assert "saved" in cli("train --device numpy --data x=x.npy y=y.npy net.nn --epochs 0").out


def test_a_run_is_replaced_only_by_force(cli):
    assert cli(TRAIN).out.endswith("saved net.safetensors\n")
    assert cli(TRAIN).out.endswith("saved net-2.safetensors\n")
    before = Path("net.safetensors").read_bytes()
    assert "--force" in cli(f"{TRAIN} --seed 1 -o net.safetensors", status=1).err
    assert Path("net.safetensors").read_bytes() == before
    cli(f"{TRAIN} --seed 1 -o net.safetensors --force")
    assert Path("net.safetensors").read_bytes() != before


@pytest.mark.parametrize("output", ["absent/run.safetensors", ".", "runs/"])
def test_an_unwritable_output_fails_before_training(cli, output):
    (message,) = cli(f"{TRAIN} -o {output}", status=1).err.splitlines()
    assert output in message


@pytest.mark.parametrize(
    "line",
    [
        "compile net.nn -o ./net.nn",
        f"{TRAIN} --force -o rows.npz",
        f"{TRAIN} --valid x=x.npy y=y.npy --force -o y.npy",
        "predict net.nn --data rows.npz -o link.npz",
    ],
)
def test_an_input_is_never_overwritten(cli, line):
    Path("link.npz").symlink_to("rows.npz")
    assert "one of this command's inputs" in cli(line, status=1).err


def test_gradcheck_passes_on_random_and_on_given_rows(cli):
    for rows in ("", "--data rows.npz"):
        table = cli(f"gradcheck net.nn --device numpy {rows}").out.splitlines()
        assert [line.split()[-1] for line in table[1:]] == ["ok"] * 4


def test_gradcheck_exits_with_1_on_a_wrong_gradient(cli, monkeypatch):
    wrong = SimpleNamespace(stage="train", parameter="W", error=0.5, ok=False)
    monkeypatch.setattr("backpass.cli.gradcheck.gradcheck", lambda *args, **keywords: [wrong])
    assert "FAILED" in cli("gradcheck net.nn", status=1).out


def test_devices_marks_one_choice(cli):
    (chosen,) = [line for line in cli("devices --require-opencl").out.splitlines() if "chosen by auto" in line]
    assert chosen.startswith("opencl:")


@pytest.mark.skipif(sys.platform != "linux", reason="hides the drivers from Linux's loader")
def test_with_no_driver(tmp_path):
    hidden = os.environ | {"OCL_ICD_VENDORS": str(tmp_path / "absent.icd"), "OCL_ICD_FILENAMES": ""}
    hidden["XDG_DATA_HOME"] = str(tmp_path)  # where `devices --install` may have put one
    for line, status in [
        ("devices", 0),
        ("devices --require-opencl", 1),
        (f"{TRAIN} --device opencl", 1),
        (f"{TRAIN} --device auto", 0),
    ]:
        result = in_process_of_its_own(line, env=hidden)
        assert result.returncode == status, result.stderr
        assert "backpass devices --install" in result.stderr


def test_a_run_trained_on_opencl_loads_on_numpy(cli):
    result = in_process_of_its_own(f"{TRAIN} --device opencl")
    assert result.returncode == 0, result.stderr
    device, *rest = result.stderr.splitlines()
    assert device.startswith("device: opencl:")
    assert all("epoch" in line for line in rest)
    assert json.loads(cli("eval net.safetensors --data rows.npz --device numpy --json").out)["accuracy"] > 0.9


def test_a_terminal_gets_a_bar():
    np.savez("many.npz", x=np.tile(X, (50, 1)), y=np.tile(Y, 50))
    screen, terminal = os.openpty()
    line = "train net.nn --data many.npz --device numpy --epochs 1 --batch 1"
    with subprocess.Popen([*BACKPASS, *line.split()], stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0, shown
    assert any(b"%|" in frame and b"loss" in frame and b"accuracy" in frame for frame in shown.split(b"\r"))


def test_ctrl_c_exits_with_130():
    with subprocess.Popen(
        [*BACKPASS, *TRAIN.split(), "--epochs", "100000"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        next(line for line in process.stderr if "epoch" in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130


def test_a_broken_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*BACKPASS, "compile", "net.nn"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


RBM = """\
const hidden = 25
input x: real[4]
param W: real[hidden, 4] ~ normal(0, 1)
energy rbm(v: binary[4], h: binary[hidden]) { return -(h @ W @ v) }
ink = x > 0
output features = infer(rbm(v = ink)).h
train { minimize cd(rbm(v = ink)) }
"""


def test_sample_writes_arrays_or_a_grid(cli, device_options, load):
    Path("rbm.nn").write_text(RBM)
    sample = f"sample rbm.nn --count 5 --steps 3 {device_options}"
    cli(f"{sample} -o out.npz")
    expected = load("rbm.nn").sample(5, 3)
    np.testing.assert_equal(dict(np.load("out.npz")), expected)
    assert "drew 5 of 'v' in grid.png; --draw also takes h" in cli(f"{sample} -o grid.png").err
    picture = np.array(Image.open("grid.png"))
    assert picture.shape == (2 + 2 * 58, 2 + 3 * 58)
    np.testing.assert_array_equal(picture[60:116:28, 2:58:28].ravel(), 255 * expected["v"][3])
    assert "'h'" in cli(f"{sample} -o grid.png --draw h").err
    assert "choose from v, h" in cli(f"{sample} -o grid.png --draw W", status=1).err


def test_predict_draws_only_images(cli, monkeypatch):
    Path("rbm.nn").write_text(RBM)
    options = "--data x=x.npy --device numpy -o grid.png"
    assert "square size" in cli(f"predict net.nn {options}", status=1).err
    assert not Path("grid.png").exists()
    assert "96 of 'features'" in cli(f"predict rbm.nn {options}").err
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "extra `images`" in cli(f"predict rbm.nn {options}", status=1).err


@pytest.mark.parametrize(
    ("source", "kind", "words"),
    [
        (RBM, "exact", "nats; exact"),
        (RBM.replace("x > 0", "sigmoid(x)"), "score", "not all 0 or 1"),
        (
            RBM.replace("x > 0", "concat(x, range(26)) > 0").replace("4] ~", "30] ~").replace("y[4]", "y[30]"),
            "estimate",
            "); an estimate",
        ),
    ],
    ids=["exact", "score", "estimate"],
)
def test_likelihood_says_what_it_is(cli, source, kind, words):
    Path("rbm.nn").write_text(source)
    line = "eval rbm.nn --set hidden=30 --data x=x.npy --device numpy --likelihood --chains 20 --steps 100"
    assert words in cli(line).out
    (found,) = json.loads(cli(f"{line} --json").out)["log probability"]
    model = backpass.load("rbm.nn", device="numpy", consts={"hidden": 30})
    assert (found["kind"], found["value"]) == (kind, model.likelihood({"x": X}, chains=20, steps=100)[0].value)
