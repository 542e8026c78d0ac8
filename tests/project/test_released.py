"""Programs, commands and config files that follow the released manual still work."""

import io
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import typer
import yaml

from loopclosure import Config
from loopclosure.cli import app

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
RELEASE = "682609a"  # The commit of 0.1.0.


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    parts = "README.md", "docs", "examples", "configs"
    archive = subprocess.run(["git", "archive", RELEASE, *parts], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs a clone with its history")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


def pages(release):
    return [release / "README.md", *sorted(release.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def test_the_examples_run(release, lap_images, lap_folder, demo_output, tmp_path, monkeypatch):
    with_examples = [page for page in pages(release) if blocks(page, "python")]
    assert len(with_examples) > 5
    for page in with_examples:
        shutil.copytree(lap_folder / "images", tmp_path / page.stem / "images")
        shutil.copytree(demo_output, tmp_path / page.stem / "demo")
        monkeypatch.chdir(tmp_path / page.stem)
        namespace = {"frames": lap_images}
        for example in blocks(page, "python"):
            exec(compile(example, str(page), "exec"), namespace)


def test_the_example_program_corrects_its_odometry(release, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["rgbd_slam.py", "--out", str(tmp_path / "trajectory.txt")])
    runpy.run_path(str(release / "examples" / "rgbd_slam.py"), run_name="__main__")
    odometry, corrected = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert corrected < 0.7 * odometry


def test_every_setting_is_still_taken(release):
    text = (release / "docs/configuration.md").read_text(encoding="utf-8")
    sections = re.findall(r"^## `(\w+)`\n(.*?)(?=^## |\Z)", text, re.DOTALL | re.MULTILINE)
    rows = {name: re.findall(r"^\| `(\w+)` \| `(.*?)` \|", table, re.MULTILINE) for name, table in sections}
    assert sum(map(len, rows.values())) > 40
    Config.load({name: {key: yaml.safe_load(value) for key, value in pairs} for name, pairs in rows.items()})
    for preset in release.glob("configs/*.yaml"):
        Config.load(preset), Config.load(preset.stem)
    for example in (example for page in pages(release) for example in blocks(page, "yaml")):
        Config.load(yaml.safe_load(example))


def test_every_command_and_flag_still_exists(release):
    text = "".join(page.read_text(encoding="utf-8") for page in pages(release)).replace("\\\n", " ")
    lines = re.findall(r"(?:^|`)loopclosure ((?:demo|eval|explain|info|map|node|run|scene|vocab) [^#`\n]+)", text, re.M)
    lines.remove("scene model")  # The name of a format.
    assert len(lines) > 20
    for line in lines:
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= flags, line
