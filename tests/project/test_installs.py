"""Clean installs outside the checkout, on the oldest and the newest versions that we support."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import Distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import require

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
NOBODY = 65534
TEST_TOOLS = ("pytest", "hypothesis", "scikit-image", "evo", "foxglove-schemas-protobuf")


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


def run_quick_tests(programs, folder, *extras, only=()):
    """Against the installed package: the checkout is not on the path."""
    run(programs / "python", "-m", "pip", "install", "--quiet", "--no-compile", *TEST_TOOLS, *extras)
    for name in ("tests", "tools", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    left_out = "--ignore=tests/project", "--ignore=tests/report/test_browser.py"  # They need the checkout; a browser.
    run(programs / "python", "-m", "pytest", "-q", "-m", "not slow", *left_out, *only, cwd=folder)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def minimums(wheel):
    """The extras that users install, and each dependency of theirs and of the package, pinned at its minimum."""
    (package,) = Distribution.discover(name="loopclosure", path=[str(wheel)])
    extras = [extra for extra in package.metadata.get_all("Provides-Extra") if extra != "dev"]
    pins = []
    for requirement in map(Requirement, package.requires):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra, "python_version": "3.10"}) for extra in extras):
            (least,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
            pins.append(f"{requirement.name}=={least}")
    return ",".join(extras), pins


def test_the_wheel_on_python_3_10_at_the_declared_minimums(wheel, tmp_path):
    extras, pins = minimums(wheel)
    (constraints := tmp_path / "minimums.txt").write_text("\n".join(pins))
    programs = install(find_python("3.10"), tmp_path, wheel, "-c", constraints)
    assert list(tmp_path.glob("venv/lib/*/site-packages/loopclosure/py.typed"))
    assert_demo_runs(programs, tmp_path / "out")
    run_quick_tests(programs, tmp_path, f"{wheel}[{extras}]", "-c", constraints)


def test_a_git_url_on_the_newest_versions(wheel, tmp_path):
    require((ROOT / ".git").exists(), "needs a git checkout")
    url = f"git+{ROOT.as_uri()}"
    programs = install(find_python("3.15", "3.14", "3.13", "3.12"), tmp_path, url)
    assert_demo_runs(programs, tmp_path / "out")
    only = "tests/sources", "tests/replay", "tests/evaluation"  # These lean most on other libraries.
    run_quick_tests(programs, tmp_path, f"loopclosure[{minimums(wheel)[0]}] @ {url}", "gtsam", only=only)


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
