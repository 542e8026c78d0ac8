"""What importing and starting may and may not do."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import loopclosure
from loopclosure.errors import import_extra
from tests.support import run_cli


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_help_loads_neither_numba_nor_opencv():
    done = python("""
import atexit, sys
atexit.register(lambda: print("loaded:", sorted({"numba", "cv2", "numpy"} & set(sys.modules))))
from loopclosure.cli import main
main(["--help"])""")
    assert "demo" in done.stdout
    assert done.stdout.endswith("loaded: []\n")


def test_the_library_prints_nothing_and_changes_no_global_state():
    done = python("""
import logging, os, random, signal, sys, warnings
import cv2, numba, numpy as np

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    seeds = random.getstate(), np.random.get_state()[1].tolist()
    return handlers, seeds, dict(os.environ), cv2.getNumThreads(), np.geterr(), list(logging.root.handlers), os.getcwd()

before = state()
from loopclosure import LoopDetector
LoopDetector().add(np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8))
assert not {"networkx", "matplotlib", "sklearn", "rosbags"} & set(sys.modules)
from loopclosure import *
assert state() == before""")
    assert done.stdout == done.stderr == ""


def test_no_kernel_is_loaded_after_the_constructor():
    python("""
import sys
from numba.core.dispatcher import Dispatcher
from loopclosure import LoopDetector, synthetic

def loaded():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("loopclosure")]
    kernels = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.overloads}

walk = synthetic.two_laps(step=0.8)
frames = [(walk.image(i), walk.depth(i) if i % 2 else None) for i in range(len(walk))]
odometry = walk.odometry()
detector = LoopDetector(camera=walk.camera, config={"map": {"max_keyframes": len(frames) - 3}})
before = loaded()
results = [detector.add(image, depth=depth, odometry=pose) for (image, depth), pose in zip(frames, odometry)]
detector.query(frames[3][0], mask=frames[3][0] > 0)
assert any(loop.pose_kind == "metric" for result in results for loop in result.loops)
assert loaded() == before, loaded() - before""")


def test_every_public_name_resolves():
    assert all(getattr(loopclosure, name).__name__ == name for name in dir(loopclosure))
    assert not hasattr(loopclosure, "Detector")


def test_a_missing_extra_gives_the_install_line():
    with pytest.raises(loopclosure.LoopClosureError, match=r'pip install "loopclosure\[scenes\]"'):
        import_extra("not_installed_anywhere.part", "scenes")


def test_a_broken_extra_shows_its_cause(tmp_path, monkeypatch):
    (tmp_path / "half_installed.py").write_text("import its_lost_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(loopclosure.LoopClosureError, match=r"is installed, but .*its_lost_dependency"):
        import_extra("half_installed", "scenes")


def test_a_broken_dependency_shows_its_cause(monkeypatch):
    monkeypatch.setattr(loopclosure, "import_module", lambda _: sys.no_such_thing)
    with pytest.raises(ImportError, match=r"LoopDetector.*no_such_thing"):
        from loopclosure import LoopDetector  # noqa: F401


@pytest.mark.slow
@pytest.mark.parametrize("first", ["", "import coverage"])
def test_an_old_coverage_package_does_no_harm(tmp_path, first):
    (tmp_path / "coverage.py").write_text("__version__ = '6.2'")
    python(f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
{first}
from loopclosure import Vocabulary, LoopDetector
import coverage
assert coverage.__version__ == "6.2" """)


def test_numba_is_imported_only_where_that_is_safe():
    sources = Path(loopclosure.__file__).parent.rglob("*.py")
    importers = [path.name for path in sources if re.search(r"^ *(import|from) numba", path.read_text("utf-8"), re.M)]
    assert importers == ["jit.py"], "take Numba's names from loopclosure.jit"


def test_warmup_runs(capsys):
    assert run_cli("warmup") == 0
    assert "kernels are compiled" in capsys.readouterr().out
