"""What `device` does where there is no PyTorch."""

import sys

import numpy as np
import pytest
from support import assert_close, domains

import kcov

CALLS = {
    "KOT": lambda A, B, **s: kcov.KOT(2, **s).fit_transform(A, B),
    "KernelCovariance": lambda A, B, **s: kcov.KernelCovariance(2, **s).fit_transform(A),
    "AlignedClassifier": lambda A, B, **s: (
        kcov.AlignedClassifier(**s).fit(A, A[:, 0] > 1, B).predict_proba(B)
    ),
    "AlignedRegressor": lambda A, B, **s: kcov.AlignedRegressor(**s).fit(A, A[:, 0], A + 0.1).predict(B),
    "kernel_matrix": kcov.kernel_matrix,
    "kernel_matmul": lambda A, B, **s: kcov.kernel_matmul(A, B, B, **s),
    "mmd": kcov.mmd,
    "bures_distance": kcov.bures_distance,
    "wasserstein_distance": kcov.wasserstein_distance,
}


@pytest.fixture(autouse=True)
def _no_pytorch(monkeypatch):
    monkeypatch.delenv("KCOV_BACKEND", raising=False)
    monkeypatch.setitem(sys.modules, "kcov._backends.torch_device", None)


@pytest.mark.filterwarnings("ignore:trust")  # 40 drifted rows leave the class mix open
@pytest.mark.parametrize("name", CALLS)
def test_the_cpu_needs_no_pytorch_and_a_gpu_does(name):
    A, B = domains(40, 40)
    assert_close(np.array(CALLS[name](A, B, device="cpu")), np.array(CALLS[name](A, B)), 0)
    with pytest.raises(ImportError, match="device='cuda:1' needs PyTorch: install kcov's `torch` extra"):
        CALLS[name](A, B, device="cuda:1")


@pytest.mark.parametrize("device", ["gpu", "mps", "cuda:", "cuda:-1", "", 0, True])
def test_other_devices_are_refused(device):
    with pytest.raises(ValueError, match='device must be None, "cpu", "cuda"'):
        kcov.KOT(device=device).fit(*domains())


def test_the_environment_variable_is_checked(monkeypatch):
    monkeypatch.setenv("KCOV_BACKEND", "jax")
    with pytest.raises(ValueError, match="KCOV_BACKEND must be one of 'core', 'torch'"):
        kcov.kernel_matrix([[1.0]])
    monkeypatch.setenv("KCOV_BACKEND", "torch")
    with pytest.raises(ImportError, match="KCOV_BACKEND=torch needs PyTorch"):
        kcov.kernel_matrix([[1.0]])
