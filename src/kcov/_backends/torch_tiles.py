"""The back end on PyTorch, for every named kernel on dense rows.

Wherever the protocol takes an array it also takes a tensor, so that results can stay on the device.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from .._linalg.moments import SINGLE_RUN, Moments
from .._linalg.symmetric import make_symmetric
from .._runtime.resources import Device
from .._typing import Array, Data, Tensor
from .protocol import Formula

_CDIST_VALUES = 2**23  # on ROCm, `torch.cdist` fails or is silently wrong from 2**24 outputs
_NEAR_SHARE = {torch.float64: 2.0**-16, torch.float32: 2.0**-9}  # as in the core's vector.c


class TorchOperand:
    """Rows on a device. A tile with them on its left holds at most `tile_values` values, or one row."""

    def __init__(self, formula: Formula, rows: Data, device: Device, tile_values: int) -> None:
        self.formula, self.device, self.tile_values = formula, device, tile_values
        self.count, self.cost, self.dtype = len(rows), 16 + rows.shape[1], device.precision(rows.dtype)
        self.rows = device.put(rows, self.dtype)
        self.expands = formula.function == "rbf" and formula.mode != "direct"
        self.terms = self.rows[:, 0]
        if self.expands or formula.function == "exponential":
            self.terms = self.rows.square().sum(1).mul_(-formula.gamma if self.expands else 1)

    def block(self, start: int, stop: int) -> "_TorchBlock":
        return _TorchBlock(self, slice(start, stop))

    def diagonal(self) -> Tensor:
        """The kernel value k(x, x) of each row, (rows,)."""
        name, gamma, degree, coef0, _ = self.formula
        lengths = self.rows.square().sum(1)
        if name == "poly":
            return lengths.mul_(gamma).add_(coef0).pow_(degree)
        return lengths if name in ("linear", "cosine") else lengths.fill_(1)

    def sums(self, whitening: Array | None, tile_rows: int) -> "_LandmarkSums":
        return _LandmarkSums(self, whitening, tile_rows)


class _TorchBlock(NamedTuple):
    left: TorchOperand
    part: slice

    def tile(self, right: TorchOperand, part: slice) -> Tensor:
        a, b = right.rows[part], self.left.rows[self.part]
        name, gamma, degree, coef0, mode = self.left.formula
        if name in ("linear", "cosine"):
            return a @ b.T
        if name == "poly":
            return (a @ b.T).mul_(gamma).add_(coef0).pow_(degree)
        if name == "exponential":
            squares = (right.terms[part, None] + self.left.terms[self.part]).addmm_(a, b.T, alpha=-2)
            # The root magnifies what cancels, so rows with a near neighbour sum their differences instead.
            near = squares.amin(1) < 2 * _NEAR_SHARE[a.dtype] * right.terms[part]
            squares[near] = _distances("rbf", a[near], b)
            exponent = squares.sqrt_().mul_(-gamma)
        elif self.left.expands:  # -gamma |a - b|^2 = -gamma |a|^2 - gamma |b|^2 + 2 gamma ab
            exponent = right.terms[part, None] + self.left.terms[self.part]
            exponent.addmm_(a, b.T, alpha=2 * gamma).clamp_(max=0)
        else:
            exponent = _distances(str(name), a, b).mul_(-gamma)
        return exponent if mode == "exponent" else exponent.exp_()

    def strips(self, start: int, count: int, most: int | None = None) -> Iterator[tuple[slice, slice]]:
        """Each tile's right-hand rows, counted from `start` and from the operand's first."""
        step = max(1, min(most or count, self.left.tile_values // (self.part.stop - self.part.start)))
        for first in range(0, count, step):
            last = min(count, first + step)
            yield slice(first, last), slice(start + first, start + last)

    def fill(self, right: TorchOperand, start: int, out: Data) -> None:
        for strip, rows in self.strips(start, len(out)):
            right.device.store(out, strip, self.tile(right, rows))

    def add_product(self, right: TorchOperand, start: int, vectors: Data, out: Data) -> None:
        vectors = right.device.put(vectors, right.dtype)
        total = vectors.new_zeros(out.shape)
        for strip, rows in self.strips(start, len(vectors)):
            total.addmm_(self.tile(right, rows).T, vectors[strip])
        right.device.store(out, ..., total, add=True)

    def add_moment_product(
        self,
        right: TorchOperand,
        start: int,
        roots: Array,
        origin: Data,
        vectors: Data,
        out: tuple[Data, Data],
    ) -> None:
        device = right.device
        roots, origin, vectors = (device.put(values, right.dtype) for values in (roots, origin, vectors))
        for strip, rows in self.strips(start, len(roots), SINGLE_RUN):
            gaps = self.tile(right, rows).sub_(origin).mul_(roots[strip, None])
            device.store(out[0], ..., roots[strip] @ gaps, add=True)
            device.store(out[1], ..., gaps.T @ (gaps @ vectors), add=True)
            del gaps

    def mirror(
        self, right: TorchOperand, start: int, vectors: tuple[Data, Data], out: tuple[Data, Data]
    ) -> None:
        device, hosted = right.device, isinstance(out[0], np.ndarray)
        diagonal = np.may_share_memory(*out) if hosted else out[0].data_ptr() == out[1].data_ptr()
        on_left, on_right = (device.put(side, right.dtype) for side in vectors)
        for strip, rows in self.strips(start, len(out[1])):
            tile = self.tile(right, rows)
            device.store(out[1], strip, tile @ on_left, add=True)
            if not diagonal:
                device.store(out[0], ..., tile.T @ on_right[strip], add=True)
            del tile


def _distances(name: str, a: Tensor, b: Tensor) -> Tensor:
    """A kernel's distances, (len(a), len(b)), summed from the differences so that nothing cancels."""
    if name != "chi2":
        power, step = 1 if name == "laplacian" else 2, max(1, _CDIST_VALUES // len(b))
        parts = [torch.cdist(part, b, power, "donot_use_mm_for_euclid_dist") for part in a.split(step)]
        return (parts[0] if len(parts) == 1 else torch.cat(parts)).pow_(power)
    total = a.new_zeros((len(a), len(b)))
    gaps, ratios = torch.empty_like(total), torch.empty_like(total)
    for x, y in zip(a.T[:, :, None], b.T, strict=True):  # chi2: (x - y)^2 / (x + y), where 0 / 0 is 0
        torch.sub(x, y, out=gaps)
        torch.add(x, y, out=ratios).clamp_(min=torch.finfo(a.dtype).tiny)
        total.addcmul_(gaps, torch.div(gaps, ratios, out=ratios))
    return total


class TensorSums:
    """`RunningSums` on a device: about the first tile's mean, and in float64 from one tile to the next."""

    def __init__(self, width: int, device: Device) -> None:
        self._device, self._weight = device, 0.0
        self._origin, self._first = (device.empty((width,), np.float64).zero_() for _ in range(2))
        self._second = device.empty((width, width), np.float64).zero_()

    def add_tile(self, tile: Tensor, weights: Array) -> None:
        """Add a tile's rows, and overwrite it."""
        if not (weight := float(weights.sum())):
            return
        # A copy from the host waits for the queued work, so equal weights go without one.
        roots = None if (weights == 1).all() else self._device.put(np.sqrt(weights), tile.dtype)[:, None]
        if not self._weight:
            self._origin = (tile if roots is None else tile * roots**2).sum(0) / weight
        self._weight += weight
        tile -= self._origin
        if roots is not None:
            tile *= roots
        self._first += (tile if roots is None else tile * roots).sum(0)
        self._second += tile.T @ tile

    def finish(self) -> Moments:
        shift = self._first / (self._weight or 1)
        covariance = self._device.get(self._second.div_(self._weight or 1).addr_(shift, shift, alpha=-1))
        make_symmetric(covariance)
        return Moments(self._weight, self._device.get(shift + self._origin), covariance)


class _LandmarkSums(TensorSums):
    def __init__(self, landmarks: TorchOperand, whitening: Array | None, tile_rows: int) -> None:
        super().__init__(landmarks.count, landmarks.device)
        self._block, self._tile_rows = landmarks.block(0, landmarks.count), min(tile_rows, SINGLE_RUN)
        self._whitening = None if whitening is None else landmarks.device.put(whitening)

    def add(self, rows: TorchOperand, weights: Array) -> Iterator[int]:
        for part, _ in self._block.strips(0, rows.count, self._tile_rows):
            tile = self._block.tile(rows, part)
            self.add_tile(tile if self._whitening is None else tile @ self._whitening, weights[part])
            del tile
            yield part.stop - part.start
