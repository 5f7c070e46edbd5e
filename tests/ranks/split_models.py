"""Run by every rank: trains some models alone and together, and checks that the results are the same."""

import sys

import numpy as np

import backpass
from backpass.runtime.devices import find_device
from backpass.runtime.ranks import cores
from backpass.runtime.ranks.world import world

BACK_ENDS = {"numpy": ("numpy", None), "opencl": ("opencl", "cpu"), "opencl-gpu-style": ("opencl", "gpu")}
MODELS = {
    "network": """
        input x: real[6]
        input y: class(3)
        h = dropout(relu(batch_norm(dense(standardize(x), 5))), 0.3)
        output p = softmax(dense(batch_norm(h), 3))
        metric accuracy = argmax(p) == y
        metric spread = batch_mean(x[0]^2) - batch_mean(x[0])^2
        train {
          minimize -log(p[y])
          optimizer = momentum(lr = 0.1)
          clip = 0.5
          l2 = 0.01
          patience = 5
        }
    """,
    "recurrent": """
        input x: real[6]
        input y: class(3)
        h: real[4] = 0
        scan state in gru(x, 3) {
          h = dropout(rnn_cell(state, h), 0.3)
          h = h - batch_mean(h) / 2
        }
        train {
          minimize cross_entropy(softmax(dense(h, 3)), y)
          optimizer = momentum(lr = 0.1)
        }
    """,
    "convolution": """
        input x: real[6]
        h = max_pool1d(batch_norm(conv1d(x + [0.1, 0.2, 0.4, 0.8, 1.6, 3.2], 2, padding = 1), axis = -1))
        train {
          minimize sum(sin(conv1d(h, 1, 2)))
          optimizer = sgd(lr = 0.1)
        }
    """,
    "rbm": """
        input x: binary[6]
        param W: real[4, 6] ~ normal(0, 0.5)
        param b: real[6] = 0
        energy E(v: binary[6], h: binary[4]) { return -(h @ W @ v) - b @ v }
        train persistent {
          minimize pcd(E(v = x), k = 3)
          optimizer = sgd(lr = 0.1)
        }
        train plain {
          minimize cd(E(v = x), k = 3)
          optimizer = sgd(lr = 0.1)
        }
    """,
    "embedding": """
        input y: class(3)
        input word: class(70)
        param table: real[70, 4] ~ normal(0, 1)
        param W: real[4, 4] ~ normal(0, 0.5)
        state seen: real = 0
        seen := seen + batch_rows
        h = transpose(W) @ tanh(W @ tanh(W @ table[word]))
        train {
          minimize sum((h - table[y])^2) + sum(batch_mean(onehot(word, 70)) * table[:, 0]) + seen
          optimizer = adagrad(lr = 0.1 * (1 - progress))
          steps = 4
        }
        t ~ normal(0, 1)
        train draws_alone {
          minimize sum((W - t)^2)
          steps = 3
        }
    """,
}


def rows(count, seed):
    random = np.random.default_rng(seed)
    x, y = random.integers(0, 2, (count, 6)), random.integers(0, 3, count)
    return {"x": x, "y": y, "word": random.integers(0, 9, count)}


def compare(name, back_end):
    """Batches of 7 split unevenly, and the last, of 2, leaves one of three ranks with no rows."""
    device, schedule = BACK_ENDS[back_end]
    alone = backpass.compile(MODELS[name], "numpy", 3, "float64")
    together = backpass.compile(MODELS[name], device, 3 + world().rank, "float64", schedule=schedule)
    data, valid = ({key: rows(*which)[key] for key in alone.inputs} for which in ((16, 0), (2, 1)))
    expected = alone.fit(data, valid, batch=7, epochs=2)
    watch = (lambda report: None) if world().rank == 0 else None
    history = together.fit(data, valid, progress=watch, ranks=True, batch=7, epochs=2)
    for ours, theirs in zip(history, expected, strict=True):
        assert ours.pop("stage") == theirs.pop("stage") and ours.keys() == theirs.keys()
        np.testing.assert_allclose(list(ours.values()), list(theirs.values()), 1e-9, 1e-12, err_msg=name)
    assert_same_state(together, alone, name, 1e-9)


def compare_on_two_workers(width, batch):
    """Each rank's step has two parts, however few cores it has. The last batch has one row."""
    layers = f"dropout(tanh(dense(x, {width})), 0.3)"
    source = "input x: real[6]\ninput y: class(3)\ntrain {\noptimizer = momentum(lr = 0.1)\nclip = 0.5\n"
    source += f"minimize cross_entropy(softmax(dense(tanh(dense({layers}, {width})), 3)), y) }}"
    cores.own_cores, find_device("opencl").opencl.cores = lambda: [0, 1], 2
    alone, together = (backpass.compile(source, device, 3, "float64") for device in ("numpy", "opencl"))
    for model in (alone, together):
        model.fit(rows(2 * batch + 1, 0), ranks=model is together, batch=batch, epochs=2)
    assert "define PARTS 2" in [*together._built._trainers.values()][-1].run.spec.stages[0].step.code.source
    assert_same_state(together, alone, f"width {width}", 1e-9)


def assert_same_state(together, alone, name, tolerance):
    ours, theirs = together._saved().state, alone._saved().state
    assert ours.keys() == theirs.keys()
    for key in theirs:
        np.testing.assert_allclose(ours[key], theirs[key], tolerance, tolerance / 10, err_msg=f"{key} of {name}")
        assert all(np.array_equal(ours[key], other) for other in world().gather(ours[key]))


def check_shared_memory():
    """A piece that no rank's slice divides evenly. What lies around it stays, and a window that is let go is freed."""
    ranks = world()
    for _ in range(3):
        numbers = ranks.shared_memory(8 * 100_000).view(np.float64)
        numbers[:] = np.arange(100_000) * (ranks.rank + 1)
        ranks.add_up(numbers[2:-1])
        factors = np.r_[[ranks.rank + 1] * 2, [sum(range(ranks.size + 1))] * 99_997, ranks.rank + 1]
        assert np.array_equal(numbers, np.arange(100_000) * factors)
    assert len(ranks.windows) == 2


if __name__ == "__main__":
    check_shared_memory()
    world().is_one_machine = (
        sys.argv[1] != "opencl-gpu-style"
    )  # so that these kernels use the all-reduce, as a GPU's do
    for name in MODELS:
        compare(name, sys.argv[1])
    if sys.argv[1] == "opencl":
        compare_on_two_workers(200, 48)  # shared out by units
        compare_on_two_workers(32, 1024)  # by rows
    print("same")
