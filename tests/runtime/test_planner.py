"""The planner against the process's real memory, so that the core's and LAPACK's own allocations count."""

import sys
from pathlib import Path

import pytest
from support import run_python

from kcov._runtime import checks

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PROGRAM = """
import pickle
import numpy as np, scipy.sparse as sp
import kcov
from support import budget_that_would_do, domains, resident_peak

Xs, Xt = domains(1500, 1400, 24)
As, At = sp.csr_array(Xs * (Xs > 0.1)), sp.csr_array(Xt * (Xt > 0.1))
call = lambda budget: {call}
budget = budget_that_would_do(call)
kcov.KWC(solver="landmarks", landmarks=200).fit(Xs, Xt), kcov.KOT().fit(As[:600], At[:600])  # loads the code
result, peak = resident_peak(lambda: call(budget))
print(budget, peak, len(pickle.dumps(result)))
"""
CALLS = {
    "exact KWC": "kcov.KWC(max_memory=budget).fit(Xs, Xt)",
    "exact KOT, sparse": "kcov.KOT(max_memory=budget).fit(As, At)",
    "landmark KWC": "kcov.KWC(solver='landmarks', landmarks=700, max_memory=budget).fit(Xs, Xt)",
    "Bures": "kcov.bures_distance(Xs, Xt, max_memory=budget)",
}


@pytest.mark.parametrize("name", CALLS)
def test_the_least_budget_is_enough_and_no_wild_overestimate(name):
    budget, peak, kept = run_python(PROGRAM.format(call=CALLS[name]), cwd=Path(__file__).parents[1]).split()
    assert int(peak) - int(kept) < checks.byte_count(budget) < 6 * int(peak)
