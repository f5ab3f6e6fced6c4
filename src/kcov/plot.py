"""Pictures of a shift, of an alignment and of a model's checks. Needs the ``plot`` extra."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ._api.aligners import KOT, KWC
from ._api.changes import Changes
from ._api.check import TITLES, Check
from ._api.invariant import source_indices, tiles_memory
from ._inputs.foreign import as_numpy
from ._inputs.labels import paired
from ._inputs.opening import open_like
from ._inputs.rows import Rows, joined
from ._linalg.lapack import top_pairs
from ._linalg.symmetric import centre_in_place, leading_signs
from ._operators.outputs import members
from ._operators.products import matrix_of
from ._pages.page import axis_words
from ._runtime.checks import whole_number
from ._runtime.resources import Job
from ._typing import Array, Data

__all__ = ["columns", "history", "joint_embedding", "spectra"]

_DOMAINS = ("source", "target")
_SIDE_COLOURS = {"before": "C0", "after": "C1"}
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name with $ or _ is still text
_NOTE: dict[str, Any] = _PLAIN | {"fontsize": "small"}
_MARKERS = "os^Dv<>ph"
_LEAST_POINTS = 48
_JOINT_MATRICES, _SPARE_MATRICES = 19, 2  # of one domain's size; a matrix of both domains counts as four


def joint_embedding(
    model: KWC | KOT,
    X_source: Data,
    X_target: Data,
    y_source: Data | None = None,
    y_target: Data | None = None,
    *,
    source_groups: Data | None = None,
    dimensions: int = 2,
    max_rows: int = 1000,
    axes: Sequence[Axes] | None = None,
) -> tuple[Axes, Axes]:
    """Two matplotlib axes with a kernel PCA of both domains together: unadapted, and aligned.

    The view leaves out far outliers; ``ax.autoscale()`` brings them in.

    Parameters
    ----------
    model : fitted KWC or KOT
    X_source, X_target : rows of shape (rows, features)
    y_source, y_target : labels, optional
        They only colour the points.
    source_groups : a name, or array of shape (rows,), optional
        As for `invariant_kernel`. Each source has a marker of its own.
    dimensions : {2, 3}, default 2
    max_rows : int, default 1000
        A larger domain is sampled down to this, or further if the model's `max_memory` asks for that.
    axes : two matplotlib axes, optional
        For 3 dimensions they need ``projection="3d"``.

    Returns
    -------
    unadapted, aligned : matplotlib axes

    References
    ----------
    Schölkopf, Smola and Müller, "Nonlinear Component Analysis as a Kernel Eigenvalue Problem", Neural
    Computation 10, 1998.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> model = kcov.KOT(3).fit(X_source, X_target)
    >>> unadapted, aligned = kcov.plot.joint_embedding(model, X_source, X_target)
    >>> aligned.get_title()
    'Aligned by KOT'
    """
    if dimensions not in (2, 3):
        raise ValueError(f"dimensions must be 2 or 3, but is {dimensions!r}")
    given = [] if axes is None else list(np.asarray(axes, object).flat)
    if axes is not None and [ax.name == "3d" for ax in given] != [dimensions == 3] * 2:
        raise ValueError(f"axes must be two {dimensions}-D matplotlib axes")
    domains = _open(model, X_source, X_target)
    size = _sample_size(model, domains, max_rows, _JOINT_MATRICES)
    samples = [rows.distinct_sample(size, 0) for rows in domains]
    origins = _source_names(model, source_groups, domains[0], samples[0])
    groups = _groups(domains, samples, (y_source, y_target), origins)
    blocks = model.invariant_kernel(
        *(rows.local().read(0, rows.count) for rows in samples), source_groups=origins
    )
    grams = _plain_gram(model, samples), np.block([[blocks.ss, blocks.ts.T], [blocks.ts, blocks.tt]])

    if axes is None:
        projection = {"projection": "3d"} if dimensions == 3 else {}
        given = list(plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained", subplot_kw=projection)[1])
    for ax, gram, title in zip(
        given, grams, ("Unadapted", f"Aligned by {type(model).__name__}"), strict=True
    ):
        values, vectors = _principal(gram, dimensions)
        points = vectors.T * leading_signs(vectors.T) * np.sqrt(np.maximum(values, 0) * len(gram))
        for _, indices, style in groups:
            ax.plot(*points[indices].T, alpha=0.7, **style)
        names = {f"{axis}label": f"component {index + 1}" for index, axis in enumerate("xyz"[:dimensions])}
        ax.set(title=title, **names)
        ax.locator_params(nbins=5)
        _frame_without_outliers(ax, points)
        if dimensions == 3:
            ax.set_box_aspect(None, zoom=0.85)  # leaves room for the third label
    handles = [Line2D([], [], **style) for _, _, style in groups]
    _legend(
        given[1], handles, [label for label, _, _ in groups], loc="upper left", frameon=False,
        fontsize="small", bbox_to_anchor=(1.12 if dimensions == 3 else 1, 1),
        ncols=1 + (len(groups) - 1) // 20,
    )  # fmt: skip
    return given[0], given[1]


def spectra(
    model: KWC | KOT,
    X_source: Data,
    X_target: Data,
    *,
    source_groups: Data | None = None,
    max_rows: int = 1000,
    ax: Axes | None = None,
) -> Axes:
    """Matplotlib axes with the leading variances of the source, the target and the aligned source.

    Parameters
    ----------
    model : fitted KWC or KOT
    X_source, X_target : rows of shape (rows, features)
    source_groups : a name, or array of shape (rows,), optional
        As for `invariant_kernel`. Each source has its own two lines.
    max_rows : int, default 1000
        A larger domain is sampled down to this, or further if the model's `max_memory` asks for that.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    References
    ----------
    Schölkopf, Smola and Müller, "Nonlinear Component Analysis as a Kernel Eigenvalue Problem", Neural
    Computation 10, 1998.

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X_source, X_target = np.random.default_rng(0).normal(size=(2, 100, 4))
    >>> model = kcov.KOT(3).fit(X_source, X_target)
    >>> [line.get_label() for line in kcov.plot.spectra(model, X_source, X_target).lines]
    ['source', 'target', 'aligned source', 'rho']
    """
    whole, target = _open(model, X_source, X_target)
    size = _sample_size(model, [whole, target], max_rows, 2 * len(model._fitted.domains) + _SPARE_MATRICES)
    sources, grams, aligned = source_indices(model._fitted, source_groups, whole), {}, {}
    for index in np.unique(sources):
        domain = model._fitted.domains[index]
        source = members(whole, sources, index)[1].distinct_sample(size, 0).local()
        Z = model._apply(domain.map, replace(source, translation=domain.translation))
        grams[str(domain.name)] = _plain_gram(model, [source])
        aligned[f"aligned {domain.name}"] = np.asarray(as_numpy(Z), np.float64)
    grams["target"] = _plain_gram(model, [target.distinct_sample(size, 0)])
    grams |= {label: Z @ Z.T for label, Z in aligned.items()}
    ax = ax or plt.subplots(layout="constrained")[1]
    for label, gram in grams.items():
        values = _principal(gram, model.n_components_)[0]
        values = values[values > 1e-12 * values[0]]
        ax.semilogy(np.arange(1, len(values) + 1), values, marker=".", label=label)
    ax.axhline(model.rho_, color="grey", linestyle=":", label="rho")
    ax.set(xlabel="component", ylabel="variance")
    ax.locator_params("x", integer=True)
    _legend(ax, list(ax.lines[-len(grams) - 1 :]), [*grams, "rho"])
    return ax


def columns(changes: Changes, *, max_columns: int = 20, ax: Axes | None = None) -> Axes:
    """Matplotlib axes with a row for each column that moved: its two distributions, and what happened.

    Each row has a scale of its own, whose ends or levels are written under it.

    Parameters
    ----------
    changes : the result of `kcov.compare`, or the `columns` of a `kcov.Check`
    max_columns : int, default 20
        The first so many are drawn.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> import numpy as np, kcov
    >>> source, target = np.random.default_rng(0).normal(10, 2, size=(2, 500, 4))
    >>> target[:, 2] *= 60
    >>> kcov.plot.columns(kcov.compare(source, target)).get_yticklabels()[0].get_text()
    '2'
    """
    if not isinstance(changes, Changes):
        raise TypeError(f"changes must be the result of kcov.compare, but is a {type(changes).__name__}")
    shown = changes.moved[: whole_number(max_columns, "max_columns")]
    ax = ax or plt.subplots(figsize=(8, 1 + 1.1 * len(shown)), layout="constrained")[1]
    for row, name in enumerate(shown):
        ax.text(0, row - 0.32, textwrap.fill(changes.words[name], 100, max_lines=2), **_NOTE)
        if name in changes.distributions:
            _draw_distribution(ax, changes.distributions[name], row + 0.25)
    ax.set_yticks(range(len(shown)), [_short(name, 30) for name in shown], **_PLAIN)
    ax.set(xlim=(-0.01, 1.01), ylim=(max(1, len(shown)) - 0.5, -0.5), xticks=[], frame_on=False)
    ax.tick_params(length=0)
    ax.set_title(f"{len(changes.moved) or 'None'} of {len(changes.columns)} columns moved", loc="left")
    handles = [Patch(color=colour, alpha=0.6) for colour in _SIDE_COLOURS.values()]
    _legend(ax, handles, list(_DOMAINS), loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return ax


def history(checks: Sequence[Check], *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Matplotlib axes with each check's expected score and interval, the alerts, and the reference's score.

    Parameters
    ----------
    checks : results of `kcov.Monitor.check`
        In the order to draw. Each is labelled with its name, or else numbered from 1.
    metric : a key of their `metrics`, optional
        By default "accuracy" or "rmse".
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> import numpy as np, kcov
    >>> X, noise, *weeks = np.random.default_rng(0).normal(size=(4, 200, 3))
    >>> monitor = kcov.Monitor(lambda X: X[:, 0], task="regression").fit(X, X[:, 0] + noise[:, 0])
    >>> kcov.plot.history([monitor.check(week) for week in weeks]).get_ylabel()
    'RMSE'
    """
    checks = list(checks)
    if not checks or not all(isinstance(check, Check) for check in checks):
        raise TypeError("checks must be one or more results of Monitor.check")
    metric = checks[0].metric if metric is None else metric
    if lacking := [check for check in checks if metric not in check.metrics]:
        raise ValueError(f"not every check has the metric {metric!r}: one has {list(lacking[0].metrics)}")
    reference, expected, intervals, _ = map(
        np.array, zip(*(own.metrics[metric] for own in checks), strict=True)
    )
    places, alerts = np.arange(len(checks)), np.array([check.alert for check in checks])
    ax = ax or plt.subplots(figsize=(8, 3.6), layout="constrained")[1]
    ax.vlines(places, *intervals.T, color="C1", alpha=0.35, linewidth=7, label="90% interval")
    ax.plot(places, expected, "o-", color="C1", markersize=4, label="expected")
    ax.plot(places[alerts], expected[alerts], "X", color="C3", markersize=11, label="alert")
    ax.stairs(reference, np.arange(len(checks) + 1) - 0.5, baseline=None, color="C0", label="reference")
    names = [_short(place + 1 if own.name is None else own.name, 20) for place, own in enumerate(checks)]
    step = 1 + len(checks) // 25
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(names)) > 60 else {}
    ax.set_xticks(places[::step], names[::step], **_PLAIN, **slanted)
    ax.set(ylabel=TITLES[metric])
    ax.use_sticky_edges = False
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False)
    return ax


def _draw_distribution(ax: Axes, shares: dict[str, Any], floor: float) -> None:
    """One column's histograms or pairs of bars, from x = 0 to 1, standing on y = `floor`."""
    edges, names = shares.get("edges", ()), [*shares.get("levels", ())]
    heights = np.column_stack([[shares[side] for side in _SIDE_COLOURS], shares["missing"]])
    heights *= 0.5 / heights.max()
    bins, names = max(0, len(edges) - 1), names + ["(missing)"] * any(shares["missing"])
    end = (0.8 if names else 1) * bool(bins)
    width = 0.15 if bins else 1 / max(4, len(names))
    places = end + 0.05 * bool(bins) + width * (np.arange(len(names)) + 0.5)
    for colour, own, side in zip(_SIDE_COLOURS.values(), heights, (-1, 1), strict=True):
        style: dict[str, Any] = {"color": colour, "alpha": 0.6}
        ax.bar(places, -own[bins:][: len(names)], side * width / 3, floor, align="edge", **style)
        if bins:
            ax.stairs(floor - own[:bins], np.linspace(0, end, bins + 1), baseline=floor, fill=True, **style)
    labels = [(place, _short(name, 14), "center") for place, name in zip(places, names, strict=True)]
    if bins:
        labels += zip((0, end / 2, end), axis_words(edges), ("left", "center", "right"), strict=True)
    for place, text, align in labels:
        ax.text(place, floor + 0.03, text, ha=align, va="top", color="0.35", **_NOTE)


def _short(name: Any, most: int) -> str:
    return text if len(text := str(name)) <= most else text[: most - 1] + "…"


def _legend(ax: Axes, handles: list[Any], labels: list[str], **options: Any) -> None:
    for text, label in zip(
        ax.legend(handles, [""] * len(labels), **options).get_texts(), labels, strict=True
    ):
        text.set(text=label, **_PLAIN)


def _source_names(model: KWC | KOT, groups: Data, rows: Rows, sample: Rows) -> Array:
    """The domain of each sampled source row."""
    sources = source_indices(model._fitted, groups, rows)[_chosen(sample)]
    return np.fromiter((model._fitted.domains[index].name for index in sources), object, len(sources))


def _chosen(sample: Rows) -> Array | slice:
    return slice(None) if sample.selection is None else sample.selection


def _open(model: KWC | KOT, X_source: Data, X_target: Data) -> list[Rows]:
    if not isinstance(model, KWC | KOT):
        raise TypeError(f"model must be a fitted KWC or KOT, but is a {type(model).__name__}")
    layout = model._fitted.setup.layout
    domains = [open_like(layout, X_source, "X_source"), open_like(layout, X_target, "X_target")]
    for rows in domains:
        if rows.count < 2:
            raise ValueError(f"{rows.name} has {rows.count} rows, but a plot needs at least 2")
    return domains


def _sample_size(model: KWC | KOT, domains: list[Rows], max_rows: int, matrices: int) -> int:
    """The most rows for which so many square matrices take half of what the tiles leave of the budget."""
    room = max(0, Job(model.max_memory).spare - tiles_memory(model._fitted, *domains).size)
    affordable = max(_LEAST_POINTS, math.isqrt(room // (16 * matrices)))
    return min(whole_number(max_rows, "max_rows", 2), affordable)


def _plain_gram(model: KWC | KOT, samples: list[Rows]) -> Array:
    kernel = model._fitted.setup.kernel.in_double()
    with model._job(kernel.function) as job:
        return matrix_of(kernel, joined([rows.local() for rows in samples]), None, job)


def _principal(gram: Array, count: int) -> tuple[Array, Array]:
    gram = np.array(gram, np.float64, order="C")
    centre_in_place(gram, np.full(len(gram), 1 / len(gram)))
    return top_pairs(gram, count)


def _frame_without_outliers(ax: Axes, points: Array) -> None:
    """Limit the axes to the points' trimmed range, since outliers would squeeze the rest into a corner."""
    for axis, values in zip("xyz", points.T, strict=False):
        low, high = np.quantile(values, [0.02, 0.98])
        reach = 0.3 * (high - low)
        if reach and (values.min() < low - reach or values.max() > high + reach):
            ax.set(**{f"{axis}lim": (max(values.min(), low - reach), min(values.max(), high + reach))})


def _numbers_first(name: str) -> tuple[float, str]:
    return int(name) if name.removeprefix("-").isdecimal() else np.inf, name


def _groups(
    domains: list[Rows], samples: list[Rows], labels: tuple[Data, Data], sources: Array
) -> list[tuple[str, Array, dict[str, Any]]]:
    """The legend's text, the indices in the joint matrix and the style, for each domain and class."""
    sides = zip(labels, domains, samples, _DOMAINS, strict=True)
    names = np.concatenate([_as_text(y, rows, sample, f"y_{side}") for y, rows, sample, side in sides])
    classes = sorted(set(names) - {None}, key=_numbers_first)
    palette = _palette(len(classes))
    origins = np.array([*map(str, sources), *["target"] * samples[1].count])
    ordered = [*sorted(set(map(str, sources)), key=_numbers_first), "target"]

    groups = []
    for index, origin in enumerate(ordered):
        colours = {None: "black" if classes else palette[index % len(palette)]}
        colours |= dict(zip(classes, palette, strict=False))
        for name, colour in colours.items():
            if (indices := np.flatnonzero((origins == origin) & (names == name))).size:
                style = _style(None if origin == "target" else index, colour)
                groups.append((origin if name is None else f"{origin}: {name}", indices, style))
    return groups


def _palette(count: int) -> list[Any]:
    """At least `count` different colours. None is grey or black, which stand for rows without labels."""
    colours = [*plt.get_cmap("tab10")(range(10)), *plt.get_cmap("tab20b")(range(0, 20, 2))]
    colours = [colour for colour in colours if np.ptp(colour[:3])]
    return colours if count <= len(colours) else list(plt.get_cmap("hsv")(np.arange(count) / count))


def _as_text(y: Data, rows: Rows, sample: Rows, name: str) -> Array:
    """The sampled rows' labels, or None for each."""
    if y is None:
        return np.full(sample.count, None)
    labels = as_numpy(paired(y, rows, name))
    if labels.size != rows.count:
        raise ValueError(f"{name} has {labels.size} labels, but {rows.name} has {rows.count} rows")
    return np.ma.filled(labels.ravel()[_chosen(sample)].astype(str).astype(object), "nan")


def _style(source: int | None, colour: Any) -> dict[str, Any]:
    """The style of some points: pale shapes for the sources, and dark crosses over them for the target."""
    rgb = np.array(to_rgb(colour))
    if source is not None:
        marker = _MARKERS[source % len(_MARKERS)]
        return {
            "marker": marker,
            "color": 0.35 + 0.65 * rgb,
            "markersize": 5,
            "markeredgewidth": 0,
            "linestyle": "",
        }
    return {"marker": "x", "color": 0.65 * rgb, "markersize": 3, "markeredgewidth": 0.7, "linestyle": ""}
