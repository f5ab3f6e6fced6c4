import itertools

import pytest

from kcov._inputs import holding, lazy_frames, readers, sparse


@pytest.fixture
def hold(tmp_path, monkeypatch):
    """Puts an array in a container. Even small ones then take the routes of large ones."""
    monkeypatch.setattr(sparse, "_AT_ONCE", 100)
    monkeypatch.setattr(holding, "_LISTED_AT_ONCE", 100)
    monkeypatch.setattr(readers, "SPAN_BYTES", 2000)
    monkeypatch.setattr(lazy_frames, "_BATCH_ENTRIES", 0)
    monkeypatch.setattr(lazy_frames, "_LEAST_BATCH_ROWS", 25)
    folders = (tmp_path / str(number) for number in itertools.count())

    def hold(make, X):
        (folder := next(folders)).mkdir()
        return make(X, folder)

    return hold
