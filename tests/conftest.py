import os
from pathlib import Path

import pytest

from kcov import _core
from kcov._runtime.needs import Need
from kcov._runtime.planner import Eigenproblem
from kcov._solvers import spectrum


@pytest.fixture(params=["avx512", "avx2", "portable"])
def vector_path(request):
    available = _core.vector_paths()
    if request.param not in available:
        pytest.skip(f"this processor has no {request.param}")
    _core.use_vector_path(request.param)
    yield request.param
    _core.use_vector_path(available[0])


@pytest.fixture(params=["dsyevr", "krylov"])
def route(request, monkeypatch):
    """Forces one eigen route. Krylov gets no dense route to fall back on."""
    monkeypatch.setattr(spectrum, "dense_is_faster", lambda *_: request.param == "dsyevr")
    if request.param == "krylov":
        monkeypatch.setattr(Eigenproblem, "dense", lambda *_: Need(kernel_matrix=10**15))
    return request.param


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("KCOV_DATA", ""))
    if not (folder / "comp.mat").exists():
        pytest.skip("the benchmark data is absent: set KCOV_DATA to its folder")
    return folder
