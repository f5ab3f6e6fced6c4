"""BLAS limits and the default thread count. CI also runs this on an OpenMP build of OpenBLAS."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from support import domains, run_python
from threadpoolctl import ThreadpoolController

import kcov
from kcov._runtime import threads as kcov_threads
from kcov._runtime.resources import Job

BLAS = ThreadpoolController().select(user_api="blas")
Xs, Xt = domains(300, 300)
needs_limits = pytest.mark.skipif(not BLAS.lib_controllers, reason="this BLAS has no thread limit")


def limits():
    """As the calling thread sees them."""
    return [library.num_threads for library in BLAS.lib_controllers]


@pytest.fixture(params=["inherited", "set by the caller"])
def before(request):
    """Since threadpoolctl 3.8, the thread that has set a limit is the only one that it lets change it."""
    with nullcontext() if request.param == "inherited" else BLAS.limit(limits=2):
        if max(limits()) == 1:
            pytest.skip("BLAS is on one thread already")
        yield limits()


@needs_limits
@pytest.mark.parametrize("last", ["the first to start", "the second to start"])
def test_overlapping_fits_restore_the_limits_whichever_ends_last(before, last):
    inside, may_end = ([threading.Event(), threading.Event()] for _ in range(2))

    def fit(index):
        def pause(*_):
            inside[index].set()
            assert may_end[index].wait(60)

        kcov.KOT(3, progress=pause).fit(Xs, Xt)

    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        threads, fits = (first, second), []
        own = [thread.submit(limits).result() for thread in threads]
        for index, thread in enumerate(threads):
            fits.append(thread.submit(fit, index))
            assert inside[index].wait(60)
        for index in (1, 0) if last == "the first to start" else (0, 1):
            may_end[index].set()
            fits[index].result()
        assert [thread.submit(limits).result() for thread in threads] == own
    assert limits() == before


@needs_limits
def test_a_dask_transform_restores_the_limits(before):
    da = pytest.importorskip("dask.array")
    lazy = kcov.KOT(3).fit(Xs, Xt).transform(da.from_array(np.tile(Xt, (8, 1)), chunks=(100, -1)))
    with ThreadPoolExecutor(4) as pool:
        lazy.compute(scheduler="threads", pool=pool)
        assert limits() == before


@needs_limits
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_error_midway_restores_the_limits(before, error):
    def fail(stage, *_):
        if stage.startswith("kernel"):
            raise error

    with pytest.raises(error):
        kcov.KOT(3, progress=fail, n_threads=2).fit(Xs, Xt)
    assert limits() == before


@needs_limits
def test_a_fit_leaves_other_threads_free_to_set_limits():
    kcov.KOT(3).fit(Xs, Xt)

    def limited():
        with BLAS.limit(limits=1):
            return limits()

    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(limited).result()) == {1}


@needs_limits
def test_a_limit_that_ends_during_a_job_is_not_brought_back(before):
    job = Job("1GB")
    with BLAS.limit(limits=1):
        job.__enter__()
    job.__exit__(None, None, None)
    assert limits() == before


@needs_limits
def test_blas_starts_no_thread_under_any_of_a_jobs_threads(before):
    """Asks the system: threadpoolctl before 3.7 cannot see a limit that one thread has to itself."""
    if not os.path.exists("/proc/self/task"):
        pytest.skip("reads /proc")
    square, together = np.ones((400, 400)), threading.Barrier(3)

    def busy_threads(_):
        together.wait(60)
        square @ square
        together.wait(60)
        return set(os.listdir("/proc/self/task")), limits()

    def run():
        with Job("1GB", 3) as job:
            return job.map(busy_threads, range(3))

    earlier = set(os.listdir("/proc/self/task"))
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(run).result()
    assert [len(threads - earlier) for threads, _ in seen] == [3, 3, 3]
    if all(getattr(library, "threading_layer", "") == "pthreads" for library in BLAS.lib_controllers):
        assert {limit for _, own in seen for limit in own} == {1}


def test_another_packages_blas_is_no_limit(tmp_path, monkeypatch):
    """scs and cvxopt bundle a serial OpenBLAS. A copy of SciPy's, set to one thread, stands for theirs."""
    bundled = [library.filepath for library in BLAS.lib_controllers if ".libs" in library.filepath]
    if not bundled or os.name == "nt" or min(*limits(), kcov_threads.usable_cores()) == 1:
        pytest.skip("needs a wheel's OpenBLAS, on several threads")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")  # a Dask cluster leaves it at 1 in this process
    copy = shutil.copy(bundled[0], tmp_path / "libopenblas.so")
    run_python(f"""
import ctypes, threadpoolctl, kcov
ctypes.CDLL({str(copy)!r})
(other,) = threadpoolctl.ThreadpoolController().select(filepath={str(copy.resolve())!r}).lib_controllers
other.set_num_threads(1)
with kcov._runtime.resources.Job("1GB") as job:
    assert job.threads > 1
""")


@pytest.mark.parametrize(("setting", "expected"), [("3", 3), ("2,4", 2), ("", 8), ("0", 8), ("many", 8)])
def test_without_a_blas_limit_the_environment_decides(setting, expected, monkeypatch):
    monkeypatch.setattr(kcov_threads, "_limits", list)
    monkeypatch.setattr(kcov_threads, "usable_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    with Job("1GB") as job:
        assert job.threads == expected


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/jobs/7", {"jobs/cpu.max": "250000 100000", "jobs/7/cpu.max": "max 100000"}, 3),
        ("4:cpu,cpuacct:/docker/f0", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, 4),
        ("4:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 64),
        (None, {}, 64),
    ],
)
def test_the_default_thread_count_follows_a_cpu_quota(own, files, expected, tmp_path, monkeypatch):
    for name, text in (files | ({"own": own} if own else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(kcov_threads, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(kcov_threads, "_GROUP_MOUNT", tmp_path)
    monkeypatch.setattr(kcov_threads, "_quota", kcov_threads._quota.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert kcov_threads.usable_cores() == expected
    with BLAS.limit(limits=2):
        allowed = min([expected, *limits()])
        with Job("1GB") as default, Job("1GB", 5) as asked:
            assert (default.threads, asked.threads) == (allowed, 5)
