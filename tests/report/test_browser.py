"""The report in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import cv2
import pytest

from tests.support import require
from tools.benchmarks.report import write_long_report

pytestmark = pytest.mark.slow

# The report allows no script, so a page around it does the measuring. A frame may be narrower than any window.
AROUND = """<body style="margin: 0"><iframe src="%s" style="border: 0; width: %dpx; height: 3000px"></iframe><script>
onload = () => {
  const page = frames[0].document, root = page.documentElement;
  document.body.dataset.found = JSON.stringify({
    overflow: root.scrollWidth - root.clientWidth,
    elements: page.querySelectorAll("*").length,
    requests: frames[0].performance.getEntriesByType("resource").length,
    boxes: Object.fromEntries([".plan", ".matrix", ".strip", "#loops .pair"].map(name => {
      const box = page.querySelector(name).getBoundingClientRect();
      return [name, [box.left, box.top, box.right, box.bottom].map(Math.round)];
    })),
  });
};
</script>"""


def look_at(report, width, folder):
    browser = shutil.which("chromium")
    require(browser, "chromium is not on the PATH")
    (folder / "around.html").write_text(AROUND % (report.as_uri(), width))
    command = [
        browser,
        *["--no-sandbox"] * (os.geteuid() == 0),
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync", "--hide-scrollbars"),
        *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *("--allow-file-access-from-files", "--enable-logging=stderr", "--window-size=1400,3200", "--dump-dom"),
        f"--user-data-dir={folder / 'profile'}",
        f"--screenshot={folder / 'page.png'}",
        (folder / "around.html").as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "CONSOLE" not in done.stderr
    found = json.loads(html.unescape(re.search(r'data-found="([^"]*)"', done.stdout)[1]))
    assert found["overflow"] == 0 and found["requests"] == 0
    screenshot = cv2.imread(str(folder / "page.png"))
    return found, {
        name: screenshot[top:bottom, left:right] for name, (left, top, right, bottom) in found["boxes"].items()
    }


@pytest.mark.parametrize("width", [1400, 340])
def test_the_demo_report_draws_everything_wide_and_narrow(width, demo_output, tmp_path):
    _, parts = look_at(demo_output / "report.html", width, tmp_path)
    assert all(part.shape[1] > 250 for part in parts.values())
    blue, _, red = cv2.split(parts[".plan"].astype("i2"))
    assert (blue - red > 60).sum() > 300 and (red - blue > 60).sum() > 100
    assert parts[".matrix"].std() > 30
    blue, green, _ = cv2.split(parts["#loops .pair"].astype("i2"))
    assert blue.std() > 25 and (green - blue > 30).sum() > 100


def test_ten_thousand_keyframes_make_a_small_page(laps, lap_images, tmp_path):
    write_long_report(tmp_path / "report.html", 10_000, laps, lap_images)
    assert (tmp_path / "report.html").stat().st_size < 20e6
    found, _ = look_at(tmp_path / "report.html", 1400, tmp_path)
    assert found["elements"] < 10_000
