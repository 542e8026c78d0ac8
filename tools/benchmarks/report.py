"""What the report costs: python -m tools.benchmarks.report [--keep FILE]"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

from loopclosure import LoopDetector, synthetic
from loopclosure.report import RunFacts, RunReport
from loopclosure.results import Place
from tools.benchmarks.yardstick import orb_seconds

CHROMIUM_FLAGS = "--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"
_ACTIONS = {
    "next keyframe": lambda page, _: page.keyboard.press("ArrowRight"),
    "next loop": lambda page, _: page.keyboard.press("n"),
    "go to a number": lambda page, turn: page.keyboard.type(f"g{997 * turn}\n"),
    **{
        f"pick on the {plot}": lambda page, turn, plot=plot: page.click(
            f"#{plot}-plot", position={"x": 60 + 20 * turn, "y": 40 + 5 * turn}
        )
        for plot in ("trajectory", "matrix", "timeline")
    },
    **{
        f"zoom the {plot}": lambda page, turn, plot=plot: page.press(f"#{plot}-plot", "+-"[turn // 5 % 2])
        for plot in ("trajectory", "matrix", "timeline")
    },
}
# From each key or click to the end of the frame that shows its effect.
_STOPWATCH = """() => {
  window.delays = [];
  for (const type of ["keydown", "click"]) addEventListener(type, (event) => requestAnimationFrame(
    () => setTimeout(() => delays.push(performance.now() - event.timeStamp))), true);
}"""
_SHARED = "session", "read_only", "config", "rig", "vocabulary", "compare"


def write_long_report(
    path: Path, keyframes: int, walk: synthetic.Walk, images: list[np.ndarray]
) -> tuple[float, float]:
    """Repeat one walk's real results, each time in a new building. Gives CPU seconds to collect, and to write."""
    odometry, period = walk.odometry(), len(walk)
    with LoopDetector() as detector, RunReport() as report:
        results = [detector.add(image) for image in images]
        poses, start = {}, time.thread_time()
        for position in range(keyframes):
            index, base = position % period, position - position % period
            result = replace(
                results[index],
                id=position,
                loops=tuple(
                    replace(loop, query_id=base + loop.query_id, match_id=base + loop.match_id)
                    for loop in results[index].loops
                ),
                candidates=tuple(replace(one, match_id=base + one.match_id) for one in results[index].candidates),
            )
            building = np.eye(4)
            building[:2, 3] = 14 * np.array(divmod(position // period, 12))
            poses[position] = building @ walk.poses[index]
            report.add(result, report.thumbnail(images[index]), building @ odometry[index], f"{position:06d}.png")
        collected = time.thread_time()
        repeated = SimpleNamespace(
            **{name: getattr(detector, name) for name in _SHARED},
            features=lambda id, session: detector.features(id % period, session),
        )
        places = {position: Place(position // 20, f"class {position // 20 % 7}", 0.8) for position in poses}
        report.write(path, repeated, RunFacts("buildings", read=range(keyframes), total=keyframes), poses, places)
        return collected - start, time.thread_time() - collected


def response_times(path: Path) -> dict[str, list[float]]:
    """Milliseconds that Chromium takes to open a report, and to show the effect of each action."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.goto(path.as_uri())
        times = {"open": [page.evaluate("performance.now()")]}
        page.evaluate(_STOPWATCH)
        for name, act in _ACTIONS.items():
            for turn in range(10):
                act(page, turn)
                page.wait_for_timeout(150)
                times.setdefault(name, []).append(max(page.evaluate("delays.splice(0)"), default=np.inf))
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="where to leave the largest report")
    keep = parser.parse_args().keep
    cv2.setNumThreads(1)
    walk = synthetic.two_laps()
    images = walk.images()
    print("keyframes  collecting, ms a keyframe (ORB)  writing, s  size, MB")
    with tempfile.TemporaryDirectory() as folder:
        path = keep or Path(folder, "report.html")
        for keyframes in (200, 2000, 20_000):
            collecting, writing = write_long_report(path, keyframes, walk, images)
            each = collecting / keyframes
            print(
                f"{keyframes:9}  {1000 * each:24.2f} ({each / orb_seconds(images[:30]):.2f})"
                f"  {writing:10.2f}  {path.stat().st_size / 1e6:8.1f}"
            )
        print("\nin Chromium, ms            median   worst")
        for name, times in response_times(path.absolute()).items():
            print(f"{name:25}{np.median(times):8.0f}{max(times):8.0f}")


if __name__ == "__main__":
    main()
