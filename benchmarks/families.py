"""What `--case` can name, and which table of the report each case belongs in."""

from dataclasses import replace

from benchmarks.cases import Workload
from benchmarks.example_cases import EXAMPLE_CASES, named_examples
from benchmarks.network_cases import EXTRAS, parse_network, random_cases
from benchmarks.predict_cases import parse_predict_case
from benchmarks.rbm_cases import RbmCase, parse_rbm_case
from benchmarks.stacks.cases import IMAGE_STACKS, SEQUENCE_STACKS, is_stack, parse_stack
from benchmarks.stacks.drawn import random_image_stacks, random_sequence_stacks


def parse_case(text: str) -> Workload:
    if text.endswith("/predict"):
        return parse_predict_case(text)
    if is_stack(text):
        return parse_stack(text)
    return parse_rbm_case(text) if "/cd" in text else parse_network(text)


def _cases(texts: str) -> list[Workload]:
    return [parse_case(text) for text in texts.split()]


WIDEST = parse_case("784-1024-1024-10@512")  # which is also measured against the device's ceiling
MLPS = [*_cases("16-32-32-3@32 64-128-10@64 784-256-128-10@32 784-256-128-10@128"), WIDEST]
RBMS = _cases("64-100@10/cd1 784-500@100/cd1 784-500@100/cd10")
AUTOENCODERS = _cases("784-256@128/dae 784-400-20@128/vae")
STANDARD = MLPS + RBMS + AUTOENCODERS

FAMILIES = {
    "standard": STANDARD,
    "mlp": MLPS,
    "rbm": RBMS,
    "autoencoders": AUTOENCODERS,
    "own": [parse_case(f"784-256-128-10@128/{extra}") for extra in EXTRAS],
    "predict": [parse_case(f"{w}@{rows}/predict") for w in ("16-32-32-3", "784-256-128-10") for rows in (1, 100_000)],
    "examples": EXAMPLE_CASES,
    "images": [parse_case(name) for name in IMAGE_STACKS],
    "predict-images": [parse_case(f"{name}@{rows}/predict") for name in IMAGE_STACKS for rows in (1, 1000)],
    "sequences": [parse_case(name) for name in SEQUENCE_STACKS],
}
# Each takes a count and a seed.
RANDOM_FAMILIES = {
    "random": random_cases,
    "random-images": random_image_stacks,
    "random-sequences": random_sequence_stacks,
}


def named_cases(text: str) -> list[Workload]:
    if text.startswith("examples/"):
        return named_examples(text)
    return FAMILIES.get(text) or [parse_case(text)]


def on_mnist(cases: list[Workload]) -> list[Workload]:
    return [replace(case, images="MNIST") for case in cases if isinstance(case, RbmCase)]


def table_of(case: Workload) -> str:
    """A key of `tables.TABLES`."""
    if case in STANDARD:
        return "standard"
    for family in case.traits & {"images", "sequences"}:
        return family if case in FAMILIES[family] else f"random-{family}"
    return case.package or ("own" if case.traits & set(EXTRAS) else "shapes")
