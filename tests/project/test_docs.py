"""The manual is true: its examples run, its links lead somewhere, and its commands and settings exist."""

import re
import shutil
from pathlib import Path

import pytest
import typer

from loopclosure import Reason
from loopclosure.cli import app
from tools import configuration_page

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "vocabularies/README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run(page, lap_images, lap_folder, demo_output, tmp_path, monkeypatch):
    examples = blocks(page, "python")
    shutil.copytree(lap_folder / "images", tmp_path / "images")
    shutil.copytree(demo_output, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    namespace = {"frames": lap_images}
    for example in examples:
        exec(compile(example, str(page), "exec"), namespace)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"


@each_page
def test_commands_and_flags_exist(page):
    text = "".join(re.findall(r"^```\w*\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))
    for line in re.findall(r"^loopclosure ([^#\n]*)", text.replace("\\\n", " "), re.MULTILINE):
        command, words = typer.main.get_command(app), line.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= flags, line


def test_the_configuration_page_is_current():
    assert configuration_page.PAGE.read_text(encoding="utf-8") == configuration_page.page()


def test_every_reason_is_documented():
    text = (ROOT / "docs/accuracy.md").read_text(encoding="utf-8")
    assert [reason for reason in Reason if f"`{reason}`" not in text] == []
