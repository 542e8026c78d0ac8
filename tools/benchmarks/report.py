"""What the report costs: python -m tools.benchmarks.report [--keep FILE]"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
from playwright.sync_api import Page, sync_playwright

from loopclosure import LoopDetector, synthetic
from loopclosure.report import RunFacts, RunReport
from loopclosure.results import Place
from tools.benchmarks.yardstick import orb_seconds

CHROMIUM_FLAGS = "--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"
_PLOTS = "trajectory", "matrix", "timeline"
# From each key or click to the end of the frame that shows its effect.
_STOPWATCH = """() => {
  window.delays = [];
  for (const type of ["keydown", "click"]) addEventListener(type, (event) => requestAnimationFrame(
    () => setTimeout(() => delays.push(performance.now() - event.timeStamp))), true);
}"""
_SHARED = "session", "read_only", "config", "rig", "diagnoses", "vocabulary", "compare"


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


def actions_on(page: Page) -> Iterator[tuple[str, Callable[[int], None]]]:
    """Each takes the number of its turn."""

    def go_to(turn: int) -> None:
        page.keyboard.press("g")
        page.keyboard.insert_text(str(997 * turn))
        page.keyboard.press("Enter")

    yield "next keyframe", lambda _: page.keyboard.press("ArrowRight")
    yield "next loop", lambda _: page.keyboard.press("n")
    yield "go to a number", go_to
    for plot in _PLOTS:
        box = page.locator(f"#{plot}-plot").bounding_box()
        yield f"pick on the {plot}", lambda turn, box=box: page.mouse.click(box["x"] + 60 + 20 * turn, box["y"] + 50)
        yield f"zoom the {plot}", lambda turn: page.keyboard.press("+-"[turn // 5])


def response_times(path: Path) -> dict[str, list[tuple[float, float]]]:
    """The milliseconds that Chromium takes to show each action's effect: of its renderer's CPU, and by the clock."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.goto(path.as_uri(), timeout=0)
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable")

        def cpu() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "ProcessTime")

        opened = page.evaluate("new Promise(requestAnimationFrame).then(() => performance.now())")
        page.wait_for_timeout(2000)
        times = {"open": [(cpu(), opened)]}
        page.evaluate(_STOPWATCH)
        for name, act in actions_on(page):
            for turn in range(10):
                before = cpu()
                act(turn)
                page.wait_for_timeout(150)
                spent = cpu() - before
                times.setdefault(name, []).append((spent, max(page.evaluate("delays.splice(0)"), default=np.inf)))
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
        write_long_report(path, 20, walk, images[:20])  # Loads the kernels.
        for keyframes in (200, 2000, 20_000):
            collecting, writing = write_long_report(path, keyframes, walk, images)
            each = collecting / keyframes
            print(
                f"{keyframes:9}  {1000 * each:24.2f} ({each / orb_seconds(images[:30]):.2f})"
                f"  {writing:10.2f}  {path.stat().st_size / 1e6:8.1f}"
            )
        print("\nin Chromium, ms           CPU: median   worst   clock: median   worst")
        for name, times in response_times(path.absolute()).items():
            (cpu, clock), (most_cpu, most_clock) = np.median(times, axis=0), np.max(times, axis=0)
            print(f"{name:25}{cpu:12.0f}{most_cpu:8.0f}{clock:16.0f}{most_clock:8.0f}")


if __name__ == "__main__":
    main()
