"""Fixtures for every test folder: the back ends, and the one way that tests compile a model or run a command."""

import shlex

import numpy as np
import pytest

import backpass
from backpass.cli import main

# Each back end under test, with the keywords that select it. A missing one raises DeviceError, so its tests fail.
BACK_ENDS = {
    "numpy": {"device": "numpy"},
    "opencl": {"device": "opencl", "schedule": "cpu"},
    "opencl-gpu-style": {"device": "opencl", "schedule": "gpu"},
}

# A build takes seconds, so `make test` runs the GPU style only where kernels themselves are tested.
KERNEL_FOLDERS = {"convolution", "gpu", "random_programs", "scheduling", "sequences"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        is_elsewhere = device == "opencl-gpu-style" and item.path.parent.name not in KERNEL_FOLDERS
        if is_elsewhere or (device in ("opencl", "opencl-gpu-style") and item.get_closest_marker("slow_on_opencl")):
            item.add_marker(pytest.mark.slow)


def pytest_addoption(parser):
    parser.addoption("--refresh-errors", action="store_true", help="rewrite the expected messages in tests/errors/")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the user's own tunings away from the tests, and from the commands that they start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BACKPASS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def builder(device):
    def build(source, **keywords):
        return backpass.compile(source, **BACK_ENDS[device] | keywords)

    return build


@pytest.fixture(scope="session", params=BACK_ENDS)
def device(request):
    """The name of each back end in turn."""
    return request.param


@pytest.fixture(scope="session")
def device_options(device):
    """What selects `device` on the command line."""
    return " ".join(f"--{name} {value}" for name, value in BACK_ENDS[device].items())


@pytest.fixture(scope="session")
def build(device):
    """`build(source, **keywords)` compiles a model for `device`."""
    return builder(device)


@pytest.fixture(scope="session")
def build_reference():
    """Like `build`, but always for NumPy: for comparisons, and for what no back end has a part in."""
    return builder("numpy")


@pytest.fixture(scope="session")
def load(device):
    """`load(path, **keywords)` opens a model file or a saved model on `device`."""
    return lambda path, **keywords: backpass.load(path, **BACK_ENDS[device] | keywords)


@pytest.fixture
def in_onnx_runtime(tmp_path):
    """`in_onnx_runtime(model, data)` is `predict`, through an exported file."""
    import onnx
    import onnxruntime

    def predict(model, data):
        model.export(path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        types = {port.name: np.int64 if "int64" in port.type else np.float32 for port in session.get_inputs()}
        found = session.run(None, {name: np.asarray(data[name], dtype) for name, dtype in types.items()})
        return dict(zip((port.name for port in session.get_outputs()), found, strict=True))

    return predict


@pytest.fixture
def cli(capsys):
    """`cli(line, status=0)` runs a command in this process, and gives what it printed as `.out` and `.err`."""

    def run(line, status=0):
        actual, printed = main(shlex.split(line)), capsys.readouterr()
        assert actual == status, printed.err
        return printed

    return run
