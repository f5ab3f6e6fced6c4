"""Ctrl-C waits for the longest stretch in which Python runs no signal handler."""

import signal
import threading
import time

import numpy as np
import pytest

import kcov

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")


def longest_stretch(work):
    """As a share of the processor time of the whole call, so that a slow or busy machine changes nothing."""
    times = [time.thread_time()]
    earlier = signal.signal(signal.SIGALRM, lambda *_: times.append(time.thread_time()))
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    try:
        work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    stretches = np.diff([*times, time.thread_time()])
    return stretches.max() / stretches.sum()


def assert_short_steps(work, share):
    """A long step shows in every run. A slow first touch of memory, as on a virtual machine, does not."""
    assert any(longest_stretch(work) < share for _ in range(5))


def test_the_svd_of_a_large_bures_distance_is_not_one_call():
    Xs, Xt = np.random.default_rng(0).normal(size=(2, 1620, 3))
    assert_short_steps(lambda: kcov.bures_distance(Xs, Xt, n_threads=1), 0.5)


def test_wide_rows_take_a_slow_kernel_in_short_steps():
    X = np.random.default_rng(0).random((480, 20_000), np.float32)
    assert_short_steps(lambda: kcov.kernel_matrix(X, None, "chi2", gamma=1e-4, n_threads=1), 0.25)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("others", [2, 500])
def test_ctrl_c_does_not_wait_for_a_band_of_a_store(others):
    class Store:
        shape, chunks, dtype, reads = (150_000, 40), (150_000, 1), np.dtype(float), 0

        def __getitem__(self, key):
            self.reads += 1
            if self.reads == 3:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.05)
            return np.broadcast_to(1.0, self.shape)[key]

    store = Store()
    with pytest.raises(KeyboardInterrupt):
        kcov.kernel_matmul(store, np.eye(others, 40), np.ones(others), gamma=0.1, n_threads=2)
    assert 3 <= store.reads < 20
