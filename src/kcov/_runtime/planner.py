"""The memory planner: the arrays that each pass and each solver holds, from the shapes alone.

A stage asks here for its size, and a fit asks for the peak of its stages before it reads a row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .memory import MemoryEstimate, in_turn, together
from .tiling import SPARSE_ENTRY, ChunkPlan, Table, chunk_of

CALLABLE_ROWS = 480  # the most right-hand rows in one call of a callable
NARROWEST = 16  # the narrowest Krylov block that fills whole SIMD vectors in either precision
PROBE_ROWS = 48  # per domain, on which a kernel is checked
REPORT_ROWS = 512  # per domain, on which the landmarks' captured variance is measured
PROPOSALS = 96  # landmarks proposed at once
ROOT_ROWS = 256  # rows added to a QR factor at once
ROTATED_COLUMNS = 1024  # columns of a Krylov basis that a restart rotates at once
SIGN_SAMPLE = 4096  # rows that decide the signs of the axes
READ_AHEAD = MemoryEstimate(rows_read_ahead=8_000_000)  # with less, a file or a frame is read row by row
_SLOW_BLOCK = 2**21  # numbers on the left of a tile that is no matrix product, so that Ctrl-C is prompt


class Plan(NamedTuple):
    resident: MemoryEstimate  # held throughout a fit
    working: MemoryEstimate  # the least that its largest stage takes beside that


def _copied_entry(rows: Table) -> int:
    """The bytes for each number of a copy. Sparse chunks exist twice while they are joined."""
    return 28 if rows.layout.storage == "sparse" else 8


def copy_of(rows: Table) -> MemoryEstimate:
    """The memory for a copy of the rows."""
    return MemoryEstimate(copied_rows=rows.entries(max(1, rows.count)) * _copied_entry(rows) + 8 * rows.count)


def packed(rows: Table, count: int) -> MemoryEstimate:
    """The memory for `count` of the rows, packed as the left side of tiles."""
    if rows.layout.storage == "sparse":
        return chunk_of(rows, count)
    return MemoryEstimate(packed_rows=8 * (min(count, rows.count) + 48) * rows.layout.width)


def _sums(width: int) -> MemoryEstimate:
    return MemoryEstimate(moment_sums=12 * width**2 + 64 * width)


def leaves_most_columns_empty(rows: Table) -> bool:
    """Whether few columns are in use, as with hashed features. A `Summary` then covers only those."""
    return rows.layout.width > 2**16 and rows.layout.width > 8 * rows.entries(max(1, rows.count))


def summary_plan(rows: Table) -> ChunkPlan:
    """The chunk plan of the validation pass. Its sums also cover pooling two summaries."""
    if leaves_most_columns_empty(rows):
        return ChunkPlan(rows, fixed=MemoryEstimate(column_sums=96 * rows.entries(max(1, rows.count))))
    each = 26 if rows.layout.storage == "sparse" else 96
    return ChunkPlan(rows, fixed=MemoryEstimate(column_sums=each * rows.layout.width))


def summaries(domains: Sequence[Table]) -> MemoryEstimate:
    def columns(rows: Table) -> int:
        return 2 * rows.entries(max(1, rows.count)) if leaves_most_columns_empty(rows) else rows.layout.width

    return MemoryEstimate(column_means=9 * sum(map(columns, domains)))


def tile_plan(
    rows: Table, columns: int, kernel: Any = None, *, summed: bool = False, mirrored: bool = False
) -> ChunkPlan:
    """The chunk plan for tiles times `columns` vectors. With no kernel, the most that any needs."""
    filled = 0 if kernel is None or kernel.centre_columns is None else len(kernel.centre_columns)
    strip = 32 * CALLABLE_ROWS if kernel is None or callable(kernel.function) else 8 * 320
    per_row = MemoryEstimate(
        tiles=strip, tile_products=32 * columns, centred_sparse_columns=SPARSE_ENTRY * filled
    )
    fixed = MemoryEstimate(gram_products=8 * rows.count * (columns + 8) * mirrored)
    fixed += 2 * summed * _sums(columns)
    if kernel is not None and kernel.function in ("laplacian", "chi2") and rows.layout.storage == "dense":
        return ChunkPlan(rows, per_row, fixed, longest=_SLOW_BLOCK // rows.layout.width)
    return ChunkPlan(rows, per_row, fixed)


def moment_plan(rows: Table, landmarks: int, panels: MemoryEstimate) -> ChunkPlan:
    """The chunk plan for moments: each worker packs the landmarks and sums a matrix of its own."""
    return ChunkPlan(
        rows,
        MemoryEstimate(tiles=40 * landmarks),
        _sums(landmarks) + MemoryEstimate(panels=2560 * landmarks) + panels,
    )


def sketch_plan(rows: Table, landmarks: int, columns: int, panels: MemoryEstimate) -> ChunkPlan:
    """The chunk plan for a sketch: each worker packs the landmarks and sums `columns` columns."""
    fixed = MemoryEstimate(sketch=32 * landmarks * (columns + 16), panels=4000 * landmarks)
    return ChunkPlan(rows, MemoryEstimate(tiles=40 * landmarks), fixed + panels)


def product(first: Table, second: Table, columns: int, kernel: Any = None) -> MemoryEstimate:
    """The least memory for a kernel matrix, or for its product with `columns` vectors."""
    return 2 * together(tile_plan(rows, columns, kernel).least() for rows in (first, second))


def validation_memory(domains: Sequence[Table]) -> MemoryEstimate:
    reading = in_turn(*(summary_plan(rows).least() + 2 * product(rows, rows, 1) for rows in domains))
    size = -(-2 * PROBE_ROWS // max(2, len(domains)))
    probes = together(chunk_of(rows, size) for rows in domains)
    probes += MemoryEstimate(probe_matrices=32 * (max(2, len(domains)) * size) ** 2)
    if len(domains) > 2:  # their samples for the bandwidth are joined
        probes += together(chunk_of(rows, max(16, 1024 // len(domains))) for rows in domains)
    return reading + probes + summaries(domains)


class Eigenproblem(NamedTuple):
    """Memory estimates for the two routes to the spectrum of one domain's Gram matrix: dense and Krylov."""

    rows: Table

    def tiles(self, block: int = NARROWEST) -> MemoryEstimate:
        """The memory for tiles: twice the least, as centring can double the entries of sparse rows."""
        return 2 * tile_plan(self.rows, block, mirrored=True).least()

    def dense(self, count: int) -> MemoryEstimate:
        length = self.rows.count
        vectors = min(length, count) + 128 + 4 * NARROWEST
        return MemoryEstimate(kernel_matrix=8 * length**2, eigenvectors=8 * length * vectors)

    def krylov(self, block: int, capacity: int) -> MemoryEstimate:
        basis = self.rows.count * (capacity + 7 * block) + capacity * min(self.rows.count, ROTATED_COLUMNS)
        return MemoryEstimate(Krylov_basis=8 * basis, projected_problem=24 * capacity**2)

    def least(self, count: int, block: int = NARROWEST, function: bool = False) -> MemoryEstimate:
        """The least memory for `count` eigenpairs, or for a function of the matrix."""
        routes = [self.dense(self.rows.count if function else count)]
        if least_capacity(0 if function else count, block) + block <= self.rows.count:
            routes.append(self.krylov(block, 6 * block if function else least_capacity(count, block)))
        return min(routes, key=lambda memory: memory.size) + self.tiles(block)


def least_capacity(count: int, block: int) -> int:
    return count + count // 2 + 3 * block


def exact_fit(target: Table, sources: Sequence[Table], asked: int, source_extent: str) -> Plan:
    count, spanned = min(asked, target.count), [target, *(sources if source_extent != "scores" else ())]
    resident = MemoryEstimate(
        scores_and_coefficients=sum(8 * rows.count * (5 * count + 8) for rows in spanned), maps=64 * count**2
    )
    for rows in spanned:  # the model's own copy is not counted
        copies = (rows is not target and source_extent == "axes") + rows.is_remote
        resident += copies * copy_of(rows if rows.is_remote else rows.without_zero_weights())
    on_target, *others = (Eigenproblem(rows.without_zero_weights()) for rows in spanned)
    stages = [on_target.least(count)]
    stages += [problem.least(asked, function=source_extent == "all") for problem in others]
    if source_extent == "all" and not sources:  # a function of the only domain
        stages.append(on_target.least(asked, function=True))
    stages += [2 * tile_plan(rows, count, summed=True).least() for rows in (target, *sources)]
    if target.layout.storage == "sparse":
        stages.append(together(map(copy_of, spanned)))
    return Plan(resident, in_turn(*stages))


def landmark_fit(
    domains: Sequence[Table], size: int, asked: int, candidates: Sequence[Table], probes: Sequence[Table]
) -> Plan:
    """The memory for a fit on `size` landmarks or, with no candidates, on the input's own columns."""
    count, total = min(size, asked), sum(rows.count for rows in candidates)
    resident = MemoryEstimate(whitening=8 * size**2, target_covariance=8 * size**2)
    stages = [MemoryEstimate(covariances_and_eigenvectors=8 * size * (4 * size + 128))]
    # The landmarks may be the longest rows of all the candidates.
    landmarks = MemoryEstimate(unit_vectors=8 * size * (size + 48))
    if candidates and domains[0].layout.storage == "sparse":
        landmarks = 2 * together(packed(rows, size) for rows in candidates)
    elif candidates:
        landmarks = MemoryEstimate(landmarks=8 * (size + 48) * domains[0].layout.width)
    for rows in domains:
        stages.append(MemoryEstimate(covariance=8 * size**2) + moment_plan(rows, size, landmarks).least())
        signs = MemoryEstimate(sampled_scores=24 * count * min(rows.count, SIGN_SAMPLE))
        stages.append(2 * tile_plan(rows, count, summed=True).least() + signs)
    if candidates:
        choosing = MemoryEstimate(pivoted_Cholesky_factor=8 * total * (size + 5 * PROPOSALS) * (total > size))
        odds = max(10 * rows.count * (rows.weights is not None) for rows in domains)
        reading = in_turn(*(ChunkPlan(rows).least() for rows in candidates))
        proposed = 2 * in_turn(*(packed(rows, PROPOSALS) for rows in candidates))
        pooled = candidate_pool(candidates) + in_turn(reading, choosing + proposed, landmarks)
        judging = judged_landmarks(size) + landmarks + in_turn(landmarks, probing(probes, size))
        # What stays resident does not exist yet while the landmarks are chosen.
        stages.append(
            fetched([*candidates, *probes])
            + MemoryEstimate(sampling_odds=odds, tiles=2**22)
            + in_turn(pooled + -1 * resident, judging)
        )
    return Plan(resident, in_turn(*stages))


def sketch_algebra(size: int, columns: int) -> MemoryEstimate:
    """The memory for a basis of so many columns, its images, and the factors of their QR and SVD."""
    return MemoryEstimate(sketch=56 * size * columns)


def candidate_pool(candidates: Sequence[Table]) -> MemoryEstimate:
    if candidates[0].layout.storage == "sparse":  # centring can double their entries
        return together(chunk_of(rows, rows.count) for rows in candidates)
    return together(map(copy_of, candidates))


def fetched(samples: Sequence[Table]) -> MemoryEstimate:
    """The memory for copies of the samples, which are made if any of them comes from a cluster."""
    return any(rows.is_remote for rows in samples) * together(map(copy_of, samples))


def judged_landmarks(size: int) -> MemoryEstimate:
    return MemoryEstimate(landmark_factor=24 * size**2)


def probing(probes: Sequence[Table], size: int) -> MemoryEstimate:
    """The memory for judging `size` landmarks on one of the samples."""
    matrices = MemoryEstimate(probe_matrices=16 * REPORT_ROWS * (size + REPORT_ROWS), panels=2560 * size)
    return matrices + in_turn(*(chunk_of(rows, REPORT_ROWS) for rows in probes))


def added_source(rows: Table, directions: int, exact: bool) -> MemoryEstimate:
    """The memory that an added source takes beyond its own fit, for so many of the target's directions."""
    if exact:
        return MemoryEstimate(scores_and_coefficients=40 * rows.count * directions)
    return MemoryEstimate(images=16 * directions**2) + 2 * tile_plan(rows, directions, summed=True).least()


def stream_step(rows: Table, support: Table) -> MemoryEstimate:
    """The memory for adding a batch to the sums. The earlier ones stay whole until it has succeeded."""
    plan = moment_plan(rows, support.count, packed(support, support.count))
    return MemoryEstimate(covariances=24 * support.count**2) + plan.least() + 2 * chunk_of(rows, 64)


def stream_solution(size: int) -> MemoryEstimate:
    return MemoryEstimate(covariances_and_eigenvectors=8 * size * (4 * size + 128), tiles=2**22)


def holding_back(rows: Table, earlier: Sequence[Table], most: int) -> MemoryEstimate:
    """The memory for sampling a batch and the rows held earlier, until a stream fixes its landmarks."""
    pieces = MemoryEstimate(held_rows=_copied_entry(rows) * rows.entries(min(most, rows.count)))
    pieces += together(map(copy_of, earlier))
    reading = snapshot_of(rows, most) + 2 * summary_plan(rows).least()
    return MemoryEstimate(priorities=48 * (rows.count + most)) + pieces + reading


def snapshot_of(rows: Table, count: int) -> MemoryEstimate:
    """The memory that a snapshot of `count` rows takes beside the copy itself."""
    entries = rows.entries(max(1, min(count, rows.count)))
    again = 16 * (rows.layout.storage == "sparse") + 16 * rows.is_remote
    ahead = 0 if rows.in_memory or rows.is_remote else max(2**22, 2 * entries)
    chunk = chunk_of(rows, 1 + 2**15 * min(count, rows.count) // max(1, entries))
    return MemoryEstimate(copied_rows=again * entries + ahead) + chunk


def stored_covariances(source: int, target: int, rows: int) -> MemoryEstimate:
    """The memory for both covariances of so many stored rows, and for the coordinates of `rows` others."""
    squares, cross = 8 * source**2, 8 * source * target
    return MemoryEstimate(eigensolver_workspace=4096 * (source + target)) + in_turn(
        MemoryEstimate(source_matrix_and_eigenvectors=2 * squares, cross_matrices=2 * cross),
        MemoryEstimate(eigenvectors=squares, cross_matrices=3 * cross, coefficients=8 * target**2),
        MemoryEstimate(coefficients=8 * target**2 + cross, coordinates=8 * target * rows),
    )


def permutation_test(samples: Sequence[Table], at_once: int) -> Plan:
    marks = MemoryEstimate(permutations=48 * at_once * sum(rows.count for rows in samples))
    tiles = together(Eigenproblem(rows).tiles(at_once) for rows in samples)
    return Plan(together(map(copy_of, samples)) + marks, tiles)


def bures(samples: Sequence[Table], in_input_space: bool) -> Plan:
    source, target = samples
    if in_input_space:
        width = source.layout.width
        plans = (
            moment_plan(rows, width, MemoryEstimate(unit_vectors=8 * width * (width + 48)))
            for rows in samples
        )
        working = in_turn(*(plan.least() for plan in plans)) + MemoryEstimate(covariance=8 * width**2)
        return Plan(
            MemoryEstimate(covariances=24 * width**2),
            in_turn(working, MemoryEstimate(roots=8 * width * (5 * width + 128))),
        )
    held = MemoryEstimate(
        cross_matrix=8 * source.count * target.count, SVD_workspace=1024 * (source.count + target.count)
    )
    held += copy_of(source) + copy_of(target)
    working = 2 * product(source, target, 8) + MemoryEstimate(tiles=2**20)
    working = in_turn(working, *(Eigenproblem(rows).tiles(8) for rows in samples))
    return Plan(held, working)


def roots(samples: Sequence[Table]) -> MemoryEstimate:
    """The memory for QR factors of both samples, and for the rotation of one onto the other."""
    width = samples[0].layout.width
    height = min(width, 2 * max(rows.count for rows in samples))  # each chunk or block adds a row
    stacked = min(ROOT_ROWS, max(rows.count for rows in samples)) + 32
    reading = in_turn(*(chunk_of(rows, ROOT_ROWS) for rows in samples))
    reading += MemoryEstimate(dense_rows=32 * stacked * width)
    return reading + MemoryEstimate(QR_factors=48 * height * width, singular_vectors=48 * height**2)
