"""Start-up, in fresh processes: with an empty kernel cache, and then with a full one."""

import os
import subprocess
import sys
import tempfile

import numpy as np

from tools.benchmarks.yardstick import Inputs, Rows

_PROGRAM = """
import sys, time
marks = [time.perf_counter()]
import numpy, cv2, numba
marks.append(time.perf_counter())
from loopclosure import LoopDetector
marks.append(time.perf_counter())
LoopDetector().add(cv2.imread(sys.argv[1]))
marks.append(time.perf_counter())
print(*numpy.diff(marks))
"""


def rows(inputs: Inputs) -> Rows:
    image = min((inputs.sequences / "kitti00" / "images").iterdir())
    with tempfile.TemporaryDirectory() as folder:
        # Python's own bytecode is cached too, as pip leaves it.
        environment = os.environ | {
            "NUMBA_CACHE_DIR": folder,
            "PYTHONPYCACHEPREFIX": folder,
            "PYTHONDONTWRITEBYTECODE": "",
        }
        runs = [subprocess.check_output([sys.executable, "-c", _PROGRAM, image], env=environment) for _ in range(8)]
    cold, *warm = np.array([run.split() for run in runs], float)
    libraries, package, start = np.median(warm, axis=0)
    yield "cold start: constructor and first `add`", f"{cold[2]:.0f} s, once", "7.5"
    result = f"{start:.2f} s, {start / libraries:.1f} times the import of numpy, cv2 and numba"
    yield "warm start: the same", result, "2 times"
    yield "importing `LoopDetector`, after those", f"{package:.2f} s", ""
