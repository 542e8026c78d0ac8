"""Clean installs outside the checkout, on the oldest and the newest versions that we support."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import require

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
NOBODY = 65534
OLDEST = ["numpy==1.26.*", "opencv-python-headless==4.*", "numba==0.60.*"]


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def find_python(*versions):
    """The first of these versions on PATH or under pyenv that really starts."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for version in versions:
        for path in filter(None, [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]):
            if subprocess.run([path, "-V"], capture_output=True).returncode == 0:
                return path
    require(False, f"needs Python {' or '.join(versions)}")


def install(python, folder, *requirements):
    run(python, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *requirements)
    return folder / "venv/bin"


def assert_demo_runs(programs, out, **options):
    done = run(programs / "loopclosure", "demo", "--out", out, cwd=out.parent, **options)
    assert ", 0 false" in done.stdout
    assert "Compiling kernels" in done.stderr
    with (out / "loops.csv").open(newline="") as file:
        assert len(list(csv.DictReader(file))) > 50
    assert (out / "report.html").exists()


def run_quick_tests(programs, folder, *extras):
    """Against the installed package: the checkout is not on the path."""
    run(programs / "python", "-m", "pip", "install", "--quiet", "pytest", "hypothesis", "scikit-image", *extras)
    for name in ("tests", "tools", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    run(programs / "python", "-m", "pytest", "-q", "-m", "not slow", "--ignore", "tests/project", cwd=folder)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_on_python_3_10_with_numpy_1_and_opencv_4(wheel, tmp_path):
    programs = install(find_python("3.10"), tmp_path, wheel, *OLDEST)
    assert list(tmp_path.glob("venv/lib/*/site-packages/loopclosure/py.typed"))
    assert_demo_runs(programs, tmp_path / "out")
    run_quick_tests(programs, tmp_path, f"{wheel}[scenes,cluster,learned]", "evo", *OLDEST)


def test_a_git_url_on_the_newest_versions(tmp_path):
    require((ROOT / ".git").exists(), "needs a git checkout")
    url = f"git+{ROOT.as_uri()}"
    programs = install(find_python("3.15", "3.14", "3.13", "3.12"), tmp_path, url)
    assert_demo_runs(programs, tmp_path / "out")
    run_quick_tests(programs, tmp_path, f"loopclosure[scenes,cluster,learned,graph] @ {url}", "evo", "gtsam")


def test_the_demo_for_a_user_who_can_write_to_neither_the_package_nor_home(wheel):
    # The system's Python, since another user may not be able to read root's own.
    python = Path("/usr/bin/python3")
    require(os.geteuid() == 0 and python.exists(), "needs root, to become another user, and a system Python")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        run(python, "-m", "venv", "--without-pip", folder / "venv")
        run(sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install", "-q", "--no-compile", wheel)
        (home := folder / "home").mkdir()
        (work := folder / "work").mkdir()
        os.chown(work, NOBODY, NOBODY)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": [], "env": {"HOME": str(home), "PATH": os.defpath}}
        assert_demo_runs(folder / "venv/bin", work / "out", **user)
        assert not list(home.iterdir()) and not list(folder.glob("venv/**/*.nbi"))
