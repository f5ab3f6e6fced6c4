"""The learners, `kcov.sklearn` and the plots take every container, as rows and beside them."""

import itertools
from functools import cache, partial

import numpy as np
import pytest
from containers import COLUMNS, PAIRS, TABLES, pandas
from support import assert_close

import kcov
import kcov.sklearn

pytestmark = pytest.mark.filterwarnings("ignore:.*paired with it by position", "ignore:A column-vector y")
random = np.random.default_rng(0)
DOMAIN = random.choice([1, -1], 80)
X = random.normal(size=(80, 3)) + (DOMAIN < 0)[:, None] / 2
Y, WEIGHTS = (X[:, 0] + X[:, 1] > 0).astype(int), random.integers(1, 4, 80)
SOURCE, TARGET = DOMAIN > 0, DOMAIN < 0
LEARNERS = ["AlignedClassifier", "AlignedRegressor"]


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(("table", "column"), PAIRS)
def test_scikit_learn_adapters(table, column, hold):
    weights = {"source_weight": WEIGHTS[SOURCE], "target_weight": WEIGHTS[TARGET]}
    expected = kcov.KOT(2).fit_transform(X[SOURCE], X[TARGET], **weights)
    domain, weight = (hold(COLUMNS[column], values) for values in (DOMAIN, WEIGHTS))
    Z = kcov.sklearn.KOTAdapter(2).fit_transform(
        hold(TABLES[table], X), sample_domain=domain, sample_weight=weight
    )
    assert_close((Z[SOURCE], Z[TARGET]), expected)
    unnamed = kcov.sklearn.KOTAdapter(2).fit(X, sample_domain=DOMAIN, sample_weight=WEIGHTS)
    assert_close(unnamed.transform(hold(TABLES[table], X[TARGET])), expected[1])


def test_masked_cells_through_scikit_learn_are_missing():
    masked = np.ma.array(X)
    masked[41, 2] = np.ma.masked
    for held in (masked, list(masked), masked.astype(object)):
        with pytest.raises(ValueError, match="column 2 of X has NaN or infinity in row 41"):
            kcov.sklearn.KOTAdapter(2).fit(held, sample_domain=DOMAIN)
    with pytest.raises(ValueError, match="sample_domain must hold numbers"):
        kcov.sklearn.KOTAdapter(2).fit(X, sample_domain=np.ma.array(DOMAIN, mask=masked.mask[:, 2]))


@pytest.mark.parametrize("name", LEARNERS)
def test_scikit_learn_names_a_missing_label_by_its_row_in_y(name):
    pd, row = pytest.importorskip("pandas"), np.flatnonzero(SOURCE)[20]
    gap = np.arange(80) == row
    labels, masked = np.where(gap | TARGET, None, Y), np.ma.array(Y, mask=gap)
    for y in (labels, labels.tolist(), pd.array(labels, "Int64"), masked, masked[:, None]):
        with pytest.raises(ValueError, match=f"y has a missing or infinite value in row {row}$"):
            getattr(kcov.sklearn, name)().fit(X, y, sample_domain=DOMAIN)


@pytest.mark.parametrize("column", ["polars lazy", "arrow", "tensor with gradient"])
def test_plots_take_labels_in_any_container(column, hold):
    plt = pytest.importorskip("matplotlib.pyplot")
    plt.switch_backend("Agg")
    model, y = kcov.KOT(2).fit(X, X), hold(COLUMNS[column], Y)
    ax = kcov.plot.joint_embedding(model, hold(TABLES["anndata"], X), X, y)[1]
    assert [len(line.get_xdata()) for line in ax.lines] == [*np.bincount(Y), 80]
    plt.close(ax.figure)


def test_a_refusal_counts_the_row_numbers_of_mixed_domains():
    tall, domain = np.broadcast_to(X[:, None], (80, 25_000, 3)).reshape(-1, 3), np.tile(DOMAIN, 25_000)
    with pytest.raises(ValueError, match=r"too small.*above all its row numbers"):
        kcov.sklearn.KOTAdapter(2, landmarks=16, max_memory="20MB").fit(tall, sample_domain=domain)


def learnt(name, table, column):
    """With every argument in the containers."""
    target, model = table(X[TARGET]), getattr(kcov, name)()
    model.fit(
        table(X[SOURCE]),
        column(Y[SOURCE]),
        target,
        source_weight=column(WEIGHTS[SOURCE]),
        target_weight=column(WEIGHTS[TARGET]),
        source_groups=column(np.arange(SOURCE.sum()) % 2),
        X_labelled=table(X[TARGET][:8]),
        y_labelled=column(Y[TARGET][:8]),
    )
    results = model.predict(target), model.novelty(target), model.score(target, column(Y[TARGET]))
    return np.concatenate([np.ravel(np.asarray(result, float)) for result in results])


@cache
def learnt_from_arrays(name):
    return learnt(name, np.asarray, np.asarray)


# The learners take turns.
@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
@pytest.mark.parametrize(("name", "pair"), list(zip(itertools.cycle(LEARNERS), PAIRS)), ids=str)
def test_learners(name, pair, hold):
    results = learnt(name, partial(hold, TABLES[pair[0]]), partial(hold, COLUMNS[pair[1]]))
    assert_close(results, learnt_from_arrays(name))


@pytest.mark.filterwarnings("ignore::kcov.KcovWarning")
@pytest.mark.parametrize("name", LEARNERS)
def test_learners_match_names_and_give_frames(name):
    frame = pandas(X)
    source, target, expected = (
        frame[SOURCE],
        frame[TARGET],
        getattr(kcov, name)().fit(X[SOURCE], Y[SOURCE], X[TARGET]),
    )
    model = getattr(kcov, name)().set_output(transform="pandas").fit(source, Y[SOURCE], target.iloc[:, ::-1])
    Z = model.transform(target.iloc[:, [1, 2, 0]])
    assert Z.index.equals(target.index)
    assert_close(Z, expected.transform(X[TARGET]))


@pytest.mark.filterwarnings("ignore:trust in")
@pytest.mark.parametrize("name", LEARNERS)
def test_learners_check_their_labels(name):
    pd, frame = pytest.importorskip("pandas"), pandas(X)
    y, model = pd.Series(Y, frame.index, "Int64"), getattr(kcov, name)()
    with pytest.warns(kcov.KcovWarning, match="y_source has the index of X_source in another order"):
        model.fit(frame, y.sort_index(), frame)
    with pytest.raises(ValueError, match=r"y holds text.*'[01]'.*numbers"):
        model.score(frame, y.astype(str))
    y.iloc[[9, 30]] = pd.NA
    with pytest.raises(ValueError, match=r"^y has a missing .*in row 9$"):
        model.score(frame, y)
    with pytest.raises(ValueError, match=r"^y_source has a missing .*in row 9$"):
        model.fit(frame, y, frame)
