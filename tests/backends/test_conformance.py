"""What every back end must compute. A new one is tested by adding it to BACKENDS."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import assert_close

from kcov._backends.cpu import CpuOperand
from kcov._backends.protocol import Formula
from kcov._operators.callables import CallableOperand

GAMMA, DEGREE, COEF0 = 0.3, 2, 0.5


def as_callable(formula, rows):
    function = lambda A, B: oracle.kernel(formula.function, A, B, GAMMA, DEGREE, COEF0)  # noqa: E731
    return CallableOperand(formula._replace(function=function), rows)


def on_pytorch(formula, rows):
    place = "cuda" if pytest.importorskip("torch").cuda.is_available() else "cpu"
    from kcov._backends.torch_device import TorchDevice

    return TorchDevice(place).operand(formula, rows, tile_values=4000)


# Each back end, with the kinds of rows that it covers.
BACKENDS = {
    "cpu": (CpuOperand, ["dense float64", "dense float32", "sparse float64", "sparse float32"]),
    "callable": (as_callable, ["dense float64", "sparse float64"]),
    "torch": (on_pytorch, ["dense float64", "dense float32"]),
}


class Case:
    def __init__(self, backend, kind, kernel, mode):
        storage, self.dtype = kind.split()
        self.random, self.tolerance = np.random.default_rng(0), 1e-9 if self.dtype == "float64" else 1e-4
        sides = [self.numbers(count, 11).clip(0) for count in (37, 530)]
        if kernel == "cosine":  # operands come normalised
            sides = [X / np.linalg.norm(X, axis=1, keepdims=True).clip(1e-9) for X in sides]
        formula = Formula(kernel, GAMMA, DEGREE, COEF0, mode)
        self.left, self.right = (
            backend(formula, sp.csr_array(X) if storage == "sparse" else X) for X in sides
        )
        self.matrix = oracle.kernel(kernel, sides[1], sides[0], GAMMA, DEGREE, COEF0)

    def numbers(self, *shape):
        return self.random.normal(size=shape).astype(self.dtype)


@pytest.fixture(
    params=[
        (name, kind, kernel, mode)
        for name, (_, kinds) in BACKENDS.items()
        for kind in kinds
        for kernel, mode in [*((kernel, "plain") for kernel in oracle.KERNELS), ("rbf", "direct")]
    ],
    ids="-".join,
)
def case(request):
    return Case(BACKENDS[request.param[0]][0], *request.param[1:])


def test_the_matrix_fills_a_strided_view(case):
    out = np.full((500, 40), 7, case.dtype)
    case.left.block(3, 30).fill(case.right, 21, out[:, 5:32])
    assert (case.left.count, case.right.count) == (37, 530)
    assert_close(out[:, 5:32], case.matrix[21:521, 3:30], case.tolerance)
    assert (np.delete(out, np.s_[5:32], axis=1) == 7).all()


@pytest.mark.parametrize("columns", [1, 19])
def test_the_product_adds_to_its_output(case, columns):
    vectors, out = case.numbers(500, columns), case.numbers(27, columns)
    expected = out + case.matrix[21:521, 3:30].T @ vectors
    case.left.block(3, 30).add_product(case.right, 21, vectors, out)
    assert_close(out, expected, case.tolerance)


def test_the_mirror_gives_both_products(case):
    vectors, out = ((case.numbers(27, 16), case.numbers(500, 16)) for _ in range(2))
    tile = case.matrix[21:521, 3:30]
    expected = out[0] + tile.T @ vectors[1], out[1] + tile @ vectors[0]
    case.left.block(3, 30).mirror(case.right, 21, vectors, out)
    assert_close(out, expected, case.tolerance)


def test_the_mirror_counts_a_diagonal_tile_once(case):
    vectors, out = case.numbers(27, 16), np.zeros((27, 16), case.dtype)
    case.left.block(3, 30).mirror(case.right, 21, (vectors, vectors), (out, out))
    assert_close(out, case.matrix[21:48, 3:30] @ vectors, case.tolerance)


@pytest.mark.parametrize("columns", [1, 19])
def test_the_sketch_adds_the_weighted_moments_times_vectors(case, columns):
    roots, origin, vectors = np.abs(case.numbers(500)), case.numbers(27), case.numbers(27, columns)
    gaps, out = case.matrix[21:521, 3:30] - origin, (np.ones(27), np.ones((27, columns)))
    case.left.block(3, 30).add_moment_product(case.right, 21, roots, origin, vectors, out)
    assert_close(out[0], 1 + roots**2 @ gaps, case.tolerance)
    assert_close(out[1], 1 + gaps.T * roots**2 @ gaps @ vectors, case.tolerance)


@pytest.mark.parametrize("whitened", [False, True])
def test_the_moments_are_weighted_and_add_over_operands(case, whitened):
    whitening = np.triu(case.numbers(37, 37)) if whitened and case.dtype == "float64" else None
    weights = case.random.integers(0, 4, (2, 530)) / 3
    sums = case.left.sums(whitening, 96)
    assert [sum(sums.add(case.right, part)) for part in weights] == [530, 530]
    moments, features = sums.finish(), case.matrix if whitening is None else case.matrix @ whitening
    assert_close(moments.weight, weights.sum(), case.tolerance)
    assert_close(moments.mean, np.average(features, axis=0, weights=weights.sum(axis=0)), case.tolerance)
    assert_close(
        moments.covariance, np.cov(features.T, aweights=weights.sum(axis=0), bias=True), case.tolerance
    )
