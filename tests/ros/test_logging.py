"""The node's ROS 1 client replaces a part of rosgraph's logger that hangs on newer Pythons."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import require

ROS1 = Path("/usr/lib/python3/dist-packages")
# Debian has patched its rosgraph, so the hang is put back.
SCRIPT = """
import itertools, logging, rosgraph.roslogging
rosgraph.roslogging.RospyLogger.findCaller = lambda *_: all(itertools.count(1))
import loopclosure.ros.ros1
logging.basicConfig(format="%(funcName)s %(message)s")
logging.getLogger("made.after.rosgraph").warning("returns")
"""


@pytest.mark.slow
def test_logging_returns_with_upstream_noetics_rosgraph():
    require((ROS1 / "rosgraph").exists(), "needs ROS 1; .ci/system-packages installs it")
    paths = os.pathsep.join(map(str, [Path(__file__).parents[2], sysconfig.get_path("purelib"), ROS1]))
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONPATH": paths}, capture_output=True, timeout=120
    )
    assert b"<module> returns" in done.stderr
