"""The native routines on every vector path, against NumPy."""

import numpy as np
import oracle
import pytest
import scipy.sparse as sp
from support import assert_close, close_rows

import kcov
from kcov import _core
from kcov._backends.cpu import CpuOperand
from kcov._backends.protocol import Formula

EDGES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 47, 48, 49, 95, 97, 241, 479, 481]
WIDTHS = [1, 2, 3, 7, 8, 17, 64, 130, 511, 512, 513]
TOLERANCE = {np.float64: 1e-11, np.float32: 2e-4}


def disguised(X, random):
    """The same numbers in another storage."""
    choice = random.integers(7)
    if choice < 2:
        matrix = sp.csr_array(X)
        width = (np.int32, np.int64)[choice]
        matrix.indices, matrix.indptr = matrix.indices.astype(width), matrix.indptr.astype(width)
        return matrix
    if choice == 2:
        return np.asfortranarray(X)
    if choice == 3:
        return np.repeat(np.repeat(X, 2, axis=0), 3, axis=1)[::2, ::3]
    if choice == 4:
        return X[::-1, ::-1].copy()[::-1, ::-1]
    if choice == 5 and X.size:
        return np.frombuffer(b"." + X.tobytes(), X.dtype, offset=1).reshape(X.shape)  # unaligned, read-only
    return X


@pytest.mark.usefixtures("vector_path")
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_tiles_over_shapes_storage_threads_and_budgets(kernel, dtype):
    random = np.random.default_rng(oracle.KERNELS.index(kernel))
    for _ in range(20):
        width, (n, m) = random.choice(WIDTHS), random.choice(EDGES, 2)
        n = min(n, 49) if width > 100 and kernel == "chi2" else n
        density = random.choice([0.03, 0.3, 1])
        A, B = (
            (random.random((k, width)) * (random.random((k, width)) < density)).astype(dtype) for k in (n, m)
        )
        V = random.normal(size=(m, random.choice([0, 1, 3, 8, 33]))).astype(dtype)
        formula = {"gamma": 1 / width, "degree": int(random.integers(1, 6)), "coef0": random.random()}
        resources = {"n_threads": int(random.integers(1, 5)), "max_memory": random.choice(["8MB", "1GB"])}
        first, second = disguised(A, random), disguised(B, random)

        expected = oracle.kernel(kernel, A, B, **formula)
        K = kcov.kernel_matrix(first, second, kernel, **formula, **resources)
        product = kcov.kernel_matmul(first, second, V, kernel, **formula, **resources)
        square = kcov.kernel_matrix(first, None, kernel, **formula, **resources)
        assert K.dtype == product.dtype == square.dtype == dtype
        assert_close(K, expected, TOLERANCE[dtype])
        assert_close(product, expected @ V, 10 * TOLERANCE[dtype])
        assert_close(square, oracle.kernel(kernel, A, A, **formula), TOLERANCE[dtype])
        assert np.array_equal(square, square.T)


@pytest.mark.usefixtures("vector_path")
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_the_product_of_one_row(kernel, dtype):
    random = np.random.default_rng(0)
    for count in EDGES[1:]:
        width, columns = random.choice(WIDTHS), random.choice([1, 3, 8, 33])
        row, B, V = (random.random(s).astype(dtype) for s in ((1, width), (count, width), (count, columns)))
        formula = {"gamma": 1 / width, "degree": 3, "coef0": 0.5}
        expected = oracle.kernel(kernel, row, B, **formula) @ V
        assert_close(kcov.kernel_matmul(row, B, V, kernel, **formula), expected, TOLERANCE[dtype])


@pytest.mark.usefixtures("vector_path")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 3e-5)])
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("width", [1, 9, 520])
def test_the_exponential_kernel_between_close_rows(width, storage, dtype, tolerance):
    A, B = close_rows(width, dtype)
    gamma = width**-0.5
    expected = oracle.kernel("exponential", A, B, gamma)
    K = kcov.kernel_matrix(storage(A), storage(B), "exponential", gamma=gamma)
    assert_close(K, expected, tolerance)
    assert K[0, 0] == 1
    for row in (0, 30, 59):
        alone = kcov.kernel_matmul(storage(A[[row]]), storage(B), np.eye(60), "exponential", gamma=gamma)
        assert_close(alone, expected[[row]], tolerance)


@pytest.mark.usefixtures("vector_path")
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_symmetric_products_and_moments(dtype):
    random = np.random.default_rng(0)
    for _ in range(40):
        (n, m), columns = random.choice(EDGES[1:], 2), 64 // dtype().itemsize * random.integers(1, 6)
        tile, left, right = (
            random.normal(size=s).astype(dtype) for s in ((m, n), (n, columns), (m, columns))
        )
        left_out, right_out, moment = np.ones_like(left), np.ones_like(right), np.ones((n, n), dtype)
        _core.mirror_tile(tile, left, right, left_out, right_out)
        _core.add_second_moment(tile, moment)
        assert_close(left_out, 1 + tile.T @ right, TOLERANCE[dtype])
        assert_close(right_out, 1 + tile @ left, TOLERANCE[dtype])
        assert_close(np.tril(moment), np.tril(1 + tile.T @ tile), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "chi2", "exponential"])
def test_fused_moments_over_shapes(vector_path, kernel, dtype):
    random, formula = np.random.default_rng(0), (kernel, 0.1, 2, 1.0, "plain")
    for _ in range(15):
        (n, m), width = random.choice([*EDGES[1:], 96, 192], 2), random.choice(WIDTHS[:7])
        left, right = (random.random((count, width)).astype(dtype) for count in (n, m + 1))
        block = _core.Block(_core.dense_operand(formula, left), 0, n)
        origin, weights = random.random(n).astype(dtype), random.integers(4, size=m).astype(dtype)
        if vector_path == "portable":
            with pytest.raises(ValueError, match="does not match"):
                _core.TileSums(block, origin.view(np.uint8))
            continue
        sums, first, second = _core.TileSums(block, origin.view(np.uint8)), np.ones(n), np.ones((n, n))
        for _ in range(2):
            sums.add(_core.dense_operand(formula, right), 1, np.sqrt(weights))
            sums.drain(first, second)
        gaps = oracle.kernel(kernel, right[1:], left, gamma=0.1, degree=2, coef0=1.0) - origin
        assert_close(first, 1 + 2 * weights @ gaps, TOLERANCE[dtype])
        assert_close(second, 1 + 2 * np.tril(gaps.T * weights @ gaps), TOLERANCE[dtype])


@pytest.mark.usefixtures("vector_path")
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_the_sketch_of_the_moments_over_shapes(storage, dtype):
    random = np.random.default_rng(0)
    for _ in range(15):
        (n, m), width = random.choice([*EDGES[1:], 96, 192], 2), random.choice(WIDTHS)
        left, right = (random.normal(size=(count, width)).clip(0).astype(dtype) for count in (n, m + 1))
        roots, origin, V = (random.random(s).astype(dtype) for s in (m, n, (n, random.choice([1, 8, 33]))))
        operands = [CpuOperand(Formula("rbf", 1 / width, 1, 0, "plain"), storage(X)) for X in (left, right)]
        out = np.zeros(n), np.zeros(V.shape)
        operands[0].block(0, n).add_moment_product(operands[1], 1, roots, origin, V, out)
        gaps = (oracle.kernel("rbf", right[1:], left, 1 / width) - origin) * roots[:, None]
        assert_close(out[0], roots @ gaps, TOLERANCE[dtype])
        assert_close(out[1], gaps.T @ gaps @ V, TOLERANCE[dtype])


@pytest.mark.usefixtures("vector_path")
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_exp_is_within_two_ulp_and_underflows_to_zero(dtype):
    tiny, random = np.finfo(dtype).tiny, np.random.default_rng(0)
    lowest = np.log(np.longdouble(tiny))
    turns = -(np.arange(2**14) % int(-lowest / np.log(2)) + 0.5) * np.log(2)  # where the reduction switches
    parts = [
        random.uniform(float(lowest), 0, 2**19),
        -np.geomspace(float(tiny), 1, 2**14),
        turns + random.normal(0, 1e-6, 2**14),
        float(lowest) + np.linspace(-1e-3, 1e-3, 2**10),
        -np.geomspace(50, float(np.finfo(dtype).max) / 2, 2**10 - 3),
        [0.0, -0.0, -np.inf],
    ]
    x = np.concatenate(parts).astype(dtype)
    exact, result = np.exp(x.astype(np.longdouble)), x.copy()
    _core.exp_in_place(result)
    normal = exact > tiny * np.longdouble(1.0001)
    assert (np.abs(result - exact)[normal] <= 2 * np.spacing(exact[normal].astype(dtype))).all()
    assert (result[exact < tiny * np.longdouble(0.9999)] == 0).all()
    assert ((result == 0) | (result >= tiny)).all()
    assert (result[x == 0] == 1).all()


def damage(matrix, how):
    if how == "column too large":
        matrix.indices[3] = 10**6
    elif how == "negative column":
        matrix.indices[0] = -1
    elif how == "starts out of order":
        matrix.indptr[2] = matrix.indptr[-1] + 1000
    elif how == "negative start":
        matrix.indptr[0] = -5
    elif how == "too few starts":
        matrix.indptr = matrix.indptr[:-2]
    else:
        matrix.data = matrix.data[:-4]
    return matrix


DAMAGE = [
    "column too large",
    "negative column",
    "starts out of order",
    "negative start",
    "too few starts",
    "short",
]


@pytest.mark.parametrize("how", DAMAGE)
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix])
def test_malformed_sparse_input_is_refused(kind, how):
    good = np.arange(1.0, 31).reshape(6, 5)
    with pytest.raises(ValueError, match="B is a malformed"):
        kcov.kernel_matrix(good, damage(kind(good), how))
    with pytest.raises(ValueError, match="X_source is a malformed"):
        kcov.KOT(2).fit(damage(kind(good), how), good)


@pytest.mark.parametrize("how", [how for how in DAMAGE if how != "too few starts"])
def test_the_core_checks_csr_arrays_itself(how):
    matrix = damage(sp.csr_array(np.ones((6, 5))), how)
    arrays = matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int64)
    with pytest.raises(ValueError, match="malformed"):
        _core.sparse_operand(("rbf", 1.0, 1, 0.0, "plain"), *arrays, 5)


@pytest.mark.parametrize("kernel", oracle.KERNELS)
def test_unsorted_and_repeated_columns_are_summed_on_a_copy(kernel):
    matrix = sp.csr_array(([1.0, 2, 3, 0, 4, 5], [2, 0, 2, 1, 1, 1], [0, 3, 6]), shape=(2, 3))
    rows = np.array([[2.0, 0, 4], [0, 9, 0]])
    assert_close(kcov.kernel_matrix(matrix, None, kernel, gamma=0.1), oracle.kernel(kernel, rows, rows, 0.1))
    assert matrix.indices.tolist() == [2, 0, 2, 1, 1, 1]


def test_mismatched_operands_are_refused():
    formula = ("rbf", 1.0, 1, 0.0, "plain")
    operand = _core.dense_operand(formula, np.ones((4, 3)))
    block = _core.Block(operand, 0, 4)
    with pytest.raises(ValueError, match="out of range"):
        _core.Block(operand, 2, 5)
    with pytest.raises(ValueError, match="out of range"):
        block.fill(operand, 1, np.empty((4, 4)))
    with pytest.raises(ValueError, match="does not match"):
        block.fill(operand, 0, np.empty((4, 3)))
    with pytest.raises(ValueError, match="differ"):
        block.fill(_core.dense_operand(formula, np.ones((4, 2))), 0, np.empty((4, 4)))


def check_pairs(matrix, values, vectors, tolerance):
    scale = np.abs(matrix).max() * len(matrix)
    assert np.abs(values - np.linalg.eigvalsh(matrix)[::-1][: len(values)]).max() <= tolerance * scale
    assert np.abs(matrix @ vectors - vectors * values).max() <= tolerance * scale
    assert_close(vectors.T @ vectors, np.eye(len(values)), 1000 * tolerance)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_top_eigenpairs_recovers_from_short_counts(dtype):
    for n in range(1, 119):
        matrix = (np.eye(n) - 1 / n).astype(dtype)
        for k in {1, min(n, 5), (n + 1) // 2}:
            check_pairs(matrix, *kcov.top_eigenpairs(matrix, k), 10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("first_route", [0, 1, 2])
def test_each_lapack_route(first_route, dtype):
    random = np.random.default_rng(0)
    for n in (1, 2, 3, 17, 80):
        matrix = random.normal(size=(n, n)).astype(dtype)
        matrix += matrix.T.copy()
        for k in {1, (n + 1) // 2, n}:
            values, vectors = np.empty(k, dtype), np.empty((k, n), dtype)
            _core.top_eigenpairs(matrix.copy(), values, vectors, first_route)
            check_pairs(matrix, values, vectors.T, 30 * np.finfo(dtype).eps)
