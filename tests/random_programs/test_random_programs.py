"""Random programs give PyTorch's predictions, gradients and trained weights."""

import program_operations as ops
import pytest
from twin_comparison import check_random_program


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, quick + slow))]


@pytest.mark.parametrize("seed", seeds(3, 10))
def test_float64(build, seed):
    check_random_program(build, seed, operations=15)


@pytest.mark.parametrize("seed", seeds(1, 3))
def test_float32_is_right_and_stays_float32(build, seed):
    check_random_program(build, 100 + seed, "float32", operations=15)


@pytest.mark.parametrize("seed", seeds(2, 6))
@pytest.mark.slow_on_opencl
def test_products_of_padded_scattered_and_accumulated_values(build, seed):
    only = [ops.einsum, ops.einsum, ops.pad, ops.cumsum, ops.scatter, ops.broadcast, ops.product, ops.grad]
    check_random_program(build, 300 + seed, operations=8, only=only)


@pytest.mark.parametrize("seed", seeds(0, 3))
def test_windows_of_padded_and_rearranged_values(build, seed):
    only = [ops.windows, ops.windows, ops.overlap_add, ops.pad, ops.transpose, ops.subscript, ops.unary, ops.grad]
    check_random_program(build, 400 + seed, operations=8, only=only)


@pytest.mark.parametrize("seed", seeds(40, 150))
def test_many_more_on_numpy(build_reference, seed):
    check_random_program(build_reference, 1000 + seed, "float32" if seed % 4 == 3 else "float64")
