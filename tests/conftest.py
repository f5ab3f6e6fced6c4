import os
import signal
from contextlib import nullcontext
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

from kcov import _core
from kcov._runtime.memory import MemoryEstimate
from kcov._runtime.planner import Eigenproblem
from kcov._solvers import spectrum

THREADED = {"api", "backends", "inputs", "runtime", "test_core.py"}


@pytest.fixture(scope="module", autouse=True)
def _one_thread_a_worker(request):
    """Each of xdist's workers has one core, on which more threads only wait for each other.

    The tests in THREADED keep the default, as do all tests without xdist. Others may ask for `n_threads`.
    """
    limited = hasattr(request.config, "workerinput") and THREADED.isdisjoint(request.node.nodeid.split("/"))
    with threadpool_limits(1) if limited else nullcontext():
        yield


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
        monkeypatch.setattr(Eigenproblem, "dense", lambda *_: MemoryEstimate(kernel_matrix=10**15))
    return request.param


@pytest.fixture
def interruptible():
    """Makes SIGINT raise KeyboardInterrupt. A shell's background jobs ignore it."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("KCOV_DATA", ""))
    if not (folder / "comp.mat").exists():
        pytest.skip("the benchmark data is absent: set KCOV_DATA to its folder")
    return folder


@pytest.fixture
def small_tiles(monkeypatch):
    """So small that every pass on a GPU has several chunks and pieces."""
    torch = pytest.importorskip("torch")
    from kcov._backends import torch_device

    monkeypatch.delenv("KCOV_BACKEND", raising=False)
    monkeypatch.setitem(torch_device.TILE_VALUES, "cuda", 2**15)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield torch_device.TILE_VALUES
    torch.set_num_threads(threads)
    torch_device.copying_stream.cache_clear()


@pytest.fixture
def simulated(small_tiles, monkeypatch):
    from simulated_gpu import Gpus

    return Gpus(monkeypatch)


@pytest.fixture
def gpu(small_tiles, request):
    """Makes "cuda" work: the real one if there is one."""
    if not pytest.importorskip("torch").cuda.is_available():
        request.getfixturevalue("simulated")
