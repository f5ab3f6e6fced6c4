import pytest


@pytest.fixture
def simulated(monkeypatch):
    """Imitation GPUs, with tiles so small that every pass has several chunks and pieces."""
    torch = pytest.importorskip("torch")
    from simulated_gpu import Gpus

    from kcov._backends import torch_device

    monkeypatch.delenv("KCOV_BACKEND", raising=False)
    monkeypatch.setitem(torch_device.TILE_VALUES, "cuda", 2**15)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield Gpus(monkeypatch)
    torch.set_num_threads(threads)
    torch_device.copying_stream.cache_clear()


@pytest.fixture
def gpu(request, monkeypatch):
    """Makes "cuda" work: the real one if there is one."""
    monkeypatch.delenv("KCOV_BACKEND", raising=False)
    if not pytest.importorskip("torch").cuda.is_available():
        request.getfixturevalue("simulated")
