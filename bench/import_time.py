"""What `import kcov` adds to importing scipy.linalg and scipy.sparse."""

import statistics
import subprocess
import sys

PROBE = """
from time import perf_counter as now
start = now(); import scipy.linalg, scipy.sparse
middle = now(); import kcov
print(middle - start, now() - middle)
"""

if __name__ == "__main__":
    runs = [subprocess.check_output([sys.executable, "-c", PROBE]).split() for _ in range(15)]
    scipy, ours = (1000 * statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    print(f"SciPy takes {scipy:.0f} ms, and kcov adds {ours:.0f} ms ({ours / scipy:.0%})")
