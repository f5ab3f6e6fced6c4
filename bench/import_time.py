"""What kcov costs a program that has SciPy already: time, resident memory and modules. For Linux."""

import statistics
import subprocess
import sys

STAGES = {
    "`import scipy.linalg, scipy.sparse`": "import scipy.linalg, scipy.sparse",
    "`import kcov`": "import kcov",
    "the first `KOT().fit`, on 100 rows": "X = numpy.random.rand(100, 8); kcov.KOT().fit(X, X)",
    "loading all the tools": "[getattr(kcov, name) for name in kcov.__all__]",
}
PROBE = """
import re, sys, time
def state():
    resident = int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
    return 1000 * time.process_time(), resident, sum(name.split(".")[0] == "kcov" for name in sys.modules)
for stage in sys.argv[1:]:
    before = state()
    exec("import numpy; " + stage)
    print(*(now - then for now, then in zip(state(), before)))
"""

if __name__ == "__main__":
    runs = [
        subprocess.check_output([sys.executable, "-c", PROBE, *STAGES.values()]).split() for _ in range(15)
    ]
    medians = iter(statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    print("| step | CPU time | resident memory | kcov's modules |\n|---|---|---|---|")
    for name, time, memory, modules in zip(STAGES, medians, medians, medians, strict=True):
        print(f"| {name} | {time:.0f} ms | {memory:.1f} MB | {modules:.0f} |")
