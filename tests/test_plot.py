import io

import numpy as np
import oracle
import pytest
from sklearn.decomposition import KernelPCA
from support import assert_close, assert_same_geometry, domains, moved

import kcov

pytest.importorskip("matplotlib").use("Agg")
plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_points_are_kernel_pca_of_the_joint_matrices(dimensions):
    Xs, Xt = domains()
    model = kcov.KWC(4, gamma=0.3, rho=1e-3).fit(Xs, Xt)
    K, pooled = (
        oracle.Aligned("kwc", (moved(Xs, Xt), Xt, Xs[:0], Xt[:0]), "rbf", 4, 1e-3, gamma=0.3),
        np.vstack([Xs, Xt]),
    )
    grams = oracle.kernel("rbf", pooled, pooled, 0.3), np.block([[K.ss, K.ts.T], [K.ts, K.tt]])
    for ax, gram in zip(kcov.plot.joint_embedding(model, Xs, Xt, dimensions=dimensions), grams, strict=True):
        points = [
            np.transpose(line.get_data_3d()) if dimensions == 3 else line.get_xydata() for line in ax.lines
        ]
        assert_same_geometry(points, [KernelPCA(dimensions, kernel="precomputed").fit_transform(gram)])


def test_given_axes_are_used_and_labels_stay_text():
    Xs, Xt = domains()
    figure, axes = plt.subplots(1, 2)
    labels = np.array([r"$\oops$", "_hidden", "5$ to 9$"] * 30)
    model = kcov.KOT(3).fit(Xs, Xt)
    assert kcov.plot.joint_embedding(model, Xs, Xt, labels, axes=axes, max_rows=40) == tuple(axes)
    figure.savefig(io.BytesIO())
    shown = {text.get_text() for text in axes[1].get_legend().get_texts()}
    assert shown == {"target", *(f"source: {label}" for label in labels)}
    with pytest.raises(ValueError, match=r"y_target has shape \(90,\), but X_target has 70 rows"):
        kcov.plot.joint_embedding(model, Xs, Xt, labels, labels)


def test_spectra():
    Xs, Xt = domains()
    model, ax = kcov.KOT(4, kernel="linear", covariance="mle", rho=0).fit(Xs, Xt), plt.gca()
    assert kcov.plot.spectra(model, Xs, Xt, ax=ax) is ax
    for line, X in zip(ax.lines, (Xs, Xt, Xt), strict=False):
        assert_close(line.get_ydata(), oracle.top(oracle.covariance(X), 4)[0])


def test_each_group_is_drawn_under_its_own_map():
    Xs, Xt = domains()
    groups = np.array(["$a", "b"] * 45)
    Xs[1::2] *= 3
    model = kcov.KOT(4, kernel="linear", covariance="mle", rho=0).fit(Xs, Xt, source_groups=groups)
    ax = kcov.plot.spectra(model, Xs, Xt, source_groups=groups)
    for line, X in zip(ax.lines, (Xs[::2], Xs[1::2], Xt, Xt, Xt), strict=False):
        assert_close(line.get_ydata(), oracle.top(oracle.covariance(X), 4)[0])
    before, after = kcov.plot.joint_embedding(model, Xs, Xt, source_groups=groups)
    assert [text.get_text() for text in after.get_legend().get_texts()] == ["$a", "b", "target"]
    (a, b, _), aligned = ([line.get_xydata().std(axis=0)[0] for line in ax.lines] for ax in (before, after))
    assert b > 2 * a
    assert_close(aligned, [aligned[2]] * 3, 0.01)
    with pytest.raises(ValueError, match="source_groups"):
        kcov.plot.spectra(model, Xs, Xt)


@pytest.mark.parametrize("count", [2, 8, 10, 19, 30])
def test_no_class_shares_a_colour_with_another_or_with_the_unlabelled_target(count):
    Xs, Xt = domains()
    ax = kcov.plot.joint_embedding(kcov.KOT(3).fit(Xs, Xt), Xs, Xt, np.arange(len(Xs)) % count)[1]
    *classes, target = (tuple(line.get_color()) for line in ax.lines)
    assert len(set(classes)) == count
    assert np.ptp(target) == 0
    assert np.ptp(classes, axis=1).min() > 0.1


def test_both_distributions_of_each_column_that_moved():
    random = np.random.default_rng(0)
    source, target = random.uniform(size=(2, 2000, 3))
    source[:, 1], target[:, 1], target[:, 2] = source[:, 1] < 0.2, target[:, 1] < 0.6, target[:, 2] + 1
    ax = kcov.plot.columns(kcov.compare(source, target))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["2", "1"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["source", "target"]
    before, after = (patch.get_data() for patch in ax.patches if hasattr(patch, "get_data"))
    assert not (before.values - before.baseline)[13:].any()
    assert not (after.values - after.baseline)[:11].any()
    heights = np.array([[bar.get_height() for bar in bars] for bars in ax.containers[2:]])
    assert_close(heights[:, 1] / heights.sum(axis=1), [source[:, 1].mean(), target[:, 1].mean()])
    assert kcov.plot.columns(kcov.compare(source, source)).get_title("left") == "None of 3 columns moved"
