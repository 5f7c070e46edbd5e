"""One model in several threads, and in a forked process. Each case that could crash or hang has its own process."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass

SOURCE = """
input x: real[200]
input y: class(5)
output p = softmax(dense(dropout(relu(dense(x, 300)), 0.1), 5))
train {
  minimize -log(p[y])
  epochs = 6
}
"""
RANDOM = np.random.default_rng(0)
ROWS = {"x": RANDOM.normal(size=(256, 200)).astype(np.float32), "y": RANDOM.integers(5, size=256)}
ONE = {"x": ROWS["x"][:1]}


def readers(model, folder):
    return [
        lambda: model.params,
        lambda: [model.predict(ONE) for _ in range(5)],
        lambda: (model.predict(ROWS), list(model.predict_pieces(ROWS))),
        lambda: (model.evaluate(ROWS), model.gradients(ROWS), model.is_finite),
        lambda: (model.save(folder / "m.safetensors"), pickle.dumps(model)),
    ]


def assert_same_weights(model, other):
    for name, value in other.params.items():
        assert_array_equal(model.params[name], value)


@pytest.fixture(scope="module")
def trained(build):
    model = build(SOURCE)
    model.fit(ROWS, valid=ROWS, patience=9)
    return model


def test_threads_that_predict_straight_after_a_fit_agree(build):
    model = build(SOURCE)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            model.fit(ROWS, epochs=1)
            found = list(pool.map(lambda _: model.predict(ROWS)["p"], range(4)))
            assert_array_equal(found, [model.predict(ROWS)["p"]] * 4)


def test_readers_get_turns_during_a_fit_and_change_nothing(build, trained, tmp_path):
    model, done, seen = build(SOURCE), threading.Event(), set()

    def repeat(read):
        while not done.is_set():
            read()

    watcher = [lambda: seen.add(b"".join(value.tobytes() for value in model.params.values()))]
    with ThreadPoolExecutor(6) as pool:
        reading = [pool.submit(repeat, read) for read in readers(model, tmp_path) + watcher]
        try:
            model.fit(ROWS, valid=ROWS, patience=9)
        finally:
            done.set()
    assert [each.result() for each in reading] and len(seen) > 2
    assert_same_weights(model, trained)


def test_a_callback_may_call_the_model_or_wait_for_a_thread_that_does(build, trained, tmp_path):
    model = build(SOURCE)

    def progress(_):
        for read in readers(model, tmp_path):
            read()
            pool.submit(read).result(60)
        with pytest.raises(backpass.TrainingError, match="cannot start another"):
            model.fit(ROWS)

    with ThreadPoolExecutor(1) as pool:
        model.fit(ROWS, valid=ROWS, patience=9, progress=progress)
    assert_same_weights(model, trained)


def test_fits_of_one_model_follow_each_other_and_those_of_two_do_not_meet(build):
    shared, other, alone = (build(SOURCE) for _ in range(3))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda model, epochs: model.fit(ROWS, epochs=epochs), (shared, shared, other), (3, 3, 6)))
    alone.fit(ROWS)
    assert_same_weights(shared, alone)
    assert_same_weights(other, alone)


def test_a_prediction_sees_all_of_a_change_of_the_weights_or_none(build):
    model, done = build(SOURCE), threading.Event()
    choices, answers = [model.params, build(SOURCE, seed=1).params], []
    for params in choices:
        model.set_params(params)
        answers.append(model.predict(ONE)["p"])

    def predict():
        while not done.is_set():
            found = model.predict(ONE)["p"]
            assert any(np.array_equal(found, answer) for answer in answers)

    with ThreadPoolExecutor(2) as pool:
        predicting = [pool.submit(predict) for _ in range(2)]
        try:
            for turn in range(60):
                model.set_params(choices[turn % 2])
                assert_allclose(model.predict(ROWS)["p"][:1], answers[turn % 2], rtol=1e-5)
                done.wait(0.002)
        finally:
            done.set()
    for each in predicting:
        each.result()


def run_python(script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", script, SOURCE, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_threads_may_be_the_first_to_start_the_driver():
    script = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, backpass

def work(_):
    model = backpass.compile(sys.argv[1], device="opencl")
    model.fit({"x": np.eye(200), "y": np.arange(200) % 5})
    return model.device.opencl.context.int_ptr, model.predict({"x": np.eye(200)})["p"].tobytes()

print(len(set(ThreadPoolExecutor(4).map(work, range(4)))))
"""
    assert run_python(script) == ["1"]


FORKING = """
import os, pickle, signal, sys, threading
import numpy as np, backpass

model, rows = backpass.compile(sys.argv[1], device=sys.argv[2]), {"x": np.eye(200), "y": np.arange(200) % 5}
one = {"x": rows["x"][:1]}

def in_child(*calls):
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        return
    signal.alarm(60)
    for call in calls:
        try:
            call()
            print("works", flush=True)
        except backpass.DeviceError as error:
            print(error, flush=True)
    os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("kind", "expected"), [("numpy", "works"), ("opencl", "forked after OpenCL had started")])
def test_a_forked_child_never_waits_for_the_driver(kind, expected, tmp_path):
    script = """
calls = [lambda: model.params, lambda: model.save(sys.argv[3]), lambda: pickle.dumps(model), lambda: model.is_finite]
calls += [lambda: model.export(sys.argv[3] + ".py"), lambda: model.set_params({}), lambda: model.predict(one)]
model.fit(rows, epochs=1, progress=lambda report: report.is_last and in_child(*calls))
in_child(*calls, lambda: model.fit(rows))
[model.predict(one) for _ in range(4)]
in_child(calls[-1])
"""
    lines = run_python(FORKING + script, kind, str(tmp_path / "m.safetensors"))
    assert len(lines) == 16 and all(expected in line for line in lines)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_never_waits_for_another_thread():
    script = """
def held_up(*_):
    arrived.set()
    go_on.wait()
    return rows["x"]

class Slow:
    __array__ = lambda self, dtype=None, copy=None: held_up()

for call in (lambda: model.predict({"x": Slow()}), lambda: model.fit(rows, epochs=1, progress=held_up)):
    arrived, go_on = threading.Event(), threading.Event()
    (thread := threading.Thread(target=call)).start()
    assert arrived.wait(60)
    in_child(lambda: model.fit(rows, epochs=1))
    go_on.set()
    thread.join()
"""
    during_a_call, between_steps = run_python(FORKING + script, "numpy")
    assert "while another thread was using the model" in during_a_call and between_steps == "works"
