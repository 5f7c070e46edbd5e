"""The benchmark's harness. Nothing here judges a time."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from backpass.building import build
from backpass.compiler.pipeline import Request, compile_source

sys.path.insert(0, str(ROOT := Path(__file__).parents[1]))

from benchmarks import whole_processes, worker  # noqa: E402
from benchmarks.chart import draw_chart  # noqa: E402
from benchmarks.contenders import Setup, backpass_opencl  # noqa: E402
from benchmarks.contenders.examples import backpass_opencl as example_opencl  # noqa: E402
from benchmarks.contenders.predict import backpass_opencl as predict_opencl  # noqa: E402
from benchmarks.contenders.rbm import backpass_opencl as rbm_opencl  # noqa: E402
from benchmarks.example_cases import EXAMPLE_CASES, FOLDER, SKIPPED, named_examples  # noqa: E402
from benchmarks.families import FAMILIES, RANDOM_FAMILIES, STANDARD, WIDEST, parse_case, table_of  # noqa: E402
from benchmarks.lineups import LINEUPS  # noqa: E402
from benchmarks.network_cases import ACTIVATIONS, OPTIMIZERS, Network, random_cases  # noqa: E402
from benchmarks.nvrtc.source import OPTIONS, cuda_source, profile_for  # noqa: E402
from benchmarks.report import report  # noqa: E402
from benchmarks.results import Figures, Record, Results, read_results  # noqa: E402
from benchmarks.scripts.jobs import JOBS  # noqa: E402
from benchmarks.variants import Variants  # noqa: E402

NEEDS_JAX = "needs JAX, from the bench extra: pip install -e '.[bench]'"


def test_a_variant_is_known_only_where_it_won(tmp_path):
    variants, choices = Variants("here", folder=tmp_path), {"unroll": [1, 2]}
    assert variants.known("case", choices) is None
    variants.remember("case", choices, {"unroll": 2})
    assert variants.known("case", choices) == {"unroll": 2}
    assert variants.known("another", choices) is None
    assert Variants("there", folder=tmp_path).known("case", choices) is None
    assert Variants("here", search_again=True, folder=tmp_path).known("case", choices) is None
    for damage in ("", "[]", '{"unroll": 3}'):
        next(tmp_path.iterdir()).write_text(damage)
        assert variants.known("case", choices) is None


def record(table, case, seconds, lineup="cpu"):
    timed = [(LINEUPS[lineup][name], time) for name, time in seconds.items()]
    return Record(table, case, {each.title: Figures([time], each.is_peer, each.is_subject) for each, time in timed})


def test_the_report_names_devices_and_does_not_count_tf32():
    records = [record("standard", "a", {"nvrtc": 1, "jax": 3, "jax-tf32": 2}, "gpu")]
    text = report(Results("here", "gpu", {"JAX": "1.0 on Card"}, records))
    assert "3.00×" in text and "2.00×" not in text and "JAX: 1.0 on Card" in text


def test_saved_runs_merge_into_one_report_and_chart(tmp_path):
    first, second = map(str, STANDARD[::9])
    earlier = [
        record("standard", first, {"backpass": 1, "jax": 9}),
        record("standard", second, {"backpass": 1, "jax": 8}),
    ]
    later = [record("standard", first, {"backpass": 1, "numpy": 4, "jax": 2, "sklearn": 6})]
    Results("here", "cpu", records=earlier).save(tmp_path / "saved.json")
    results = read_results(tmp_path / "saved.json")
    results.merge(Results("here", "cpu", records=later))
    assert re.findall(r"[\d.]+×", report(results)) == ["2.00×", "8.00×", "4.00×", "1.50×"]

    draw_chart(results, tmp_path / "speed.svg")
    assert re.findall(r"\d\.\d\d×", (tmp_path / "speed.svg").read_text(encoding="utf-8")) == ["2.00×", "8.00×", "4.00×"]
    with pytest.raises(ValueError, match="cannot be merged"):
        results.merge(Results("there", "cpu"))


def test_a_case_s_text_names_it_again():
    drawn = random_cases(200, seed=1)
    cases = [*STANDARD, *FAMILIES["own"], *FAMILIES["predict"], *drawn]
    assert [parse_case(str(case)) for case in cases] == cases
    assert {table_of(case) for case in drawn} == {"shapes"}
    assert {case.activation for case in drawn} == set(ACTIVATIONS)
    assert {case.optimizer for case in drawn} == set(OPTIMIZERS)
    assert {len(case.widths) - 2 for case in drawn} == set(range(1, 7))


@pytest.mark.parametrize("family", ["images", "sequences"])
def test_a_stack_s_text_names_it_again(family):
    drawn = RANDOM_FAMILIES[f"random-{family}"](50, 1)
    cases = [*FAMILIES[family], *drawn]
    assert [parse_case(str(case)) for case in cases] == cases
    assert {table_of(case) for case in FAMILIES[family]} == {family}
    assert {table_of(case) for case in drawn} == {f"random-{family}"}


BAD_STACKS = ["8x8x1-conv4", "8x8x1-conv4@2", "8x8x1-conv4k9-dense2@2", "8x8-conv4-gru4-dense2@2", "8of3-gru4-dense2@2"]


@pytest.mark.parametrize(
    "text", [*BAD_STACKS, "8@2", "8-1@2", "8-4@2/vae", "8-4@2/tanh/elu", "8-4@2/dae/predict", "8-4@2/cd0"]
)
def test_a_bad_case_is_refused(text):
    with pytest.raises(ValueError, match="8"):
        parse_case(text)


def test_the_dense_work_leaves_out_the_input_s_gradient():
    assert WIDEST.flops_per_step == 2 * 512 * (2 * 784 * 1024 + 3 * 1024 * 1024 + 3 * 1024 * 10)


def outcomes(case, contender, data, fits):
    """The score after each fit, with the last value of each choice and then with the first."""
    if contender.title == "JAX":
        pytest.importorskip("jax", reason=NEEDS_JAX)
    choices = worker.choices(contender, case)
    training = worker.Training(contender, case, data)
    for variant in {repr(v): v for v in ({name: each[i] for name, each in choices.items()} for i in (-1, 0))}.values():
        fit = case.new_fit(training.module, contender.setup, variant)
        yield [case.score(fit(*training.data), None) for _ in range(fits)]


def pictures(rows):
    generator = np.random.default_rng(0)
    return generator.integers(256, size=(rows, 4, 4), dtype=np.uint8), generator.integers(10, size=rows)


MIXES = [f"{activation}/{optimizer}" for activation, optimizer in zip(ACTIVATIONS, OPTIMIZERS, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jax", "torch", "torch-graph"])
@pytest.mark.parametrize("words", [*MIXES, "own", "batch_norm", "sgd/clip"])
def test_a_peer_trains_the_same_classifier(name, words, monkeypatch):
    """With one batch an epoch, the order of the rows makes no difference."""
    monkeypatch.setattr(Network, "steps_per_epoch", 1)
    case, peer = parse_case(f"16-9-5-3@12/{words}"), LINEUPS["gpu-on-cpu"][name]
    x, y = case.data(*pictures(case.rows))
    data = 4 * x, y  # steep enough to be clipped
    fit = backpass_opencl.trainer(case, Setup(), "numpy")
    expected = [fit(*data) for _ in range(3)]
    assert bool(case.module(peer)) == (name == "jax" or words in MIXES)
    for losses in outcomes(case, peer, data, 3) if case.module(peer) else ():
        assert losses == pytest.approx(expected, rel=1e-4)
        assert np.diff(losses) == pytest.approx(np.diff(expected), rel=0.005)


IMAGE_STACKS = [
    "13x12x3-conv4k4s2p1-conv4p2d2g2-max2-dense5-dense3",
    "12x12x1-normconv4p1-residual4-residual6s2-avg2-mean-dense3",
    "8x8x2-conv3k4s2p1-deconv2k4s2p1",
    "21x2-conv4k5s2p1-max2-conv4d2g4-dense3",
]
SEQUENCE_STACKS = [
    "5of7-embed6-positions-block2-norm-linear7",
    "5of7-embed3-lstm4-linear7",
    "4x3-gru5-rnn4-last-dense3",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jax", "torch"])
@pytest.mark.parametrize("text", IMAGE_STACKS + SEQUENCE_STACKS)
def test_a_peer_trains_the_same_stack(name, text, monkeypatch):
    monkeypatch.setattr(Network, "steps_per_epoch", 1)
    case = parse_case(f"{text}@6")
    data = case.data(*pictures(case.rows))
    fit = backpass_opencl.trainer(case, Setup(), "numpy")
    expected = [fit(*data) for _ in range(2)]
    for losses in outcomes(case, LINEUPS["cpu"][name], data, 2):
        assert losses == pytest.approx(expected, rel=1e-4)
        assert np.diff(losses) == pytest.approx(np.diff(expected), rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jax", "torch"])
@pytest.mark.parametrize("text", ["16-9@32/dae", "16-9-3@32/vae"])
def test_a_peer_trains_a_like_autoencoder(name, text):
    case = parse_case(text)
    images, labels = pictures(5)
    data = case.data(np.resize(255 * (images > 128), (case.rows, 4, 4)), labels)
    expected = backpass_opencl.trainer(case, Setup(), "numpy")(*data)
    for losses in outcomes(case, LINEUPS["cpu"][name], data, 1):
        assert losses == pytest.approx([expected], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jax", "torch", "onnx"])
@pytest.mark.parametrize("text", ["16-9-5-3@2100", *(f"{stack}@220" for stack in IMAGE_STACKS)])
def test_a_peer_predicts_the_same(name, text):
    case = parse_case(f"{text}/predict")
    data = case.data(*pictures(case.rows))
    fit = case.new_fit(predict_opencl, Setup(), {"device": "numpy"})
    expected = [case.score(fit(*data), None)]
    for scores in outcomes(case, LINEUPS["cpu"][name], data, 1):
        assert scores == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", JOBS)
def test_the_peers_scripts_have_their_model_s_settings(name):
    job, source = JOBS[name], (FOLDER / f"{name}.nn").read_text(encoding="utf-8")
    for words in (f"x / {job.brightest}", f"adam(lr = {job.rate})", f"batch = {job.batch}", f"epochs = {job.epochs}"):
        assert re.search(rf"{re.escape(words)}(?!\d)", source)
    matrices = [shape for shape in build.check(source, name, None).parameters.values() if len(shape) == 2]
    assert (matrices[0][1], *(outputs for outputs, _ in matrices)) == job.widths


def test_a_process_s_peak_memory_is_its_own(tmp_path):
    ballast = np.ones(2**27, np.uint8)
    peak = whole_processes.measure([sys.executable, "-c", "b'x' * 2**25"], tmp_path).peak_bytes
    assert 2**25 < peak < ballast.nbytes / 2


def test_a_new_row_count_or_epochs_or_seed_builds_nothing(tmp_path):
    first, *others = whole_processes.count_builds(tmp_path).values()
    assert first > 0 and others == [0, 0, 0]


def test_examples_are_named_by_model_or_by_stage():
    assert [case.stage for case in named_examples("examples/dbn")] == ["first", "second", "finetune"]
    assert all(named_examples(str(case)) == [case] for case in EXAMPLE_CASES)
    with pytest.raises(ValueError, match="vae"):
        named_examples("examples/db")


@pytest.mark.slow
def test_each_example_is_timed_or_has_a_reason():
    assert {path.stem for path in FOLDER.glob("*.nn")} == {case.path.stem for case in EXAMPLE_CASES} | set(SKIPPED)


@pytest.mark.slow
@pytest.mark.parametrize("case", EXAMPLE_CASES, ids=str)
def test_a_twin_trains_as_its_model_does(case):
    pytest.importorskip("jax", reason=NEEDS_JAX)
    from benchmarks.contenders.examples import jax_scan

    case, twin = replace(case, steps=20 if case.steps >= 200 else 2), jax_scan.TWINS[case.name]
    generator = np.random.default_rng(0)
    labels = generator.integers(10, size=case.rows)
    images = (generator.random((10, 28, 28)) < 0.3)[labels] * generator.integers(256, size=(case.rows, 28, 28))
    labels[::7] = labels[0]  # some wrong ones, so that no loss reaches 0
    data = case.data(images.astype(np.uint8), labels)[0]

    expected = example_opencl.trainer(case, Setup(), "numpy", shuffle=False)(data)
    del expected["stage"], expected["epoch"]
    tolerance = {"rel": 0.05, "abs": 0.02} if twin.uniforms or twin.normals else {"rel": 1e-3}
    found = jax_scan.trainer(case, Setup(), shuffle=False)(data)
    assert found == pytest.approx(expected, **tolerance)

    source = case.path.read_text(encoding="utf-8")
    written = re.search(rf"^train {case.stage or ''} ?{{[^}}]*\bbatch = (\d+)", source, re.MULTILINE)
    assert case.batch == (int(written[1]) if written else 128)


@pytest.mark.slow
def test_word2vec_s_twin_learns_as_much_as_its_model():
    """Its loss falls so slowly that a twin which learned nothing would pass the test above."""
    pytest.importorskip("jax", reason=NEEDS_JAX)
    from benchmarks.contenders.examples import jax_scan

    (case,) = named_examples("examples/word2vec")
    case = replace(case, steps=50)
    data, start = case.data(np.zeros(1), np.zeros(1))[0], 6 * np.log(2)
    expected = start - example_opencl.trainer(case, Setup(), "numpy")(data)["loss"]
    assert start - jax_scan.trainer(case, Setup())(data)["loss"] == pytest.approx(expected, rel=0.15)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs NVIDIA's compiler")
@pytest.mark.parametrize("case", STANDARD, ids=str)
def test_the_kernels_compile_as_cuda(case, tmp_path):
    source = case.source if isinstance(case, Network) else rbm_opencl.model_source(case)
    types = [str(array.dtype) for array in case.data(*pictures(1))]
    spec = build.spec_of(compile_source(Request(source, profile=profile_for(132))).text)
    (tmp_path / "step.cu").write_text(cuda_source(spec.stages[0].step.code, types))
    command = ["nvcc", "-arch=sm_90", "-cubin", *OPTIONS, "step.cu"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
