import pytest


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
