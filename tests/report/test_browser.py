"""The report in headless Chromium, from a file, at a desktop's and a phone's width."""

import base64
import re
import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from loopclosure.report import RunFacts
from loopclosure.results import Candidate, Check, Place, Reason, Result
from tests.report.pages import MARKUP, results_with, write
from tests.support import require, run_cli
from tools.benchmarks.report import CHROMIUM_FLAGS, write_long_report

pytestmark = pytest.mark.slow

LOOP_GREEN = (0x78, 0xA8, 0x00)


@pytest.fixture(scope="module")
def browser():
    require(program := shutil.which("chromium"), "chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)


@pytest.fixture(params=[1400, 360], ids=["desktop", "phone"])
def visit(request, browser):
    """Opens a report. Whatever the test does there, the page must stay silent, offline and within the screen."""
    width, is_phone = request.param, request.param < 500

    @contextmanager
    def opened(path, address):
        faults = []
        with browser.new_context(viewport={"width": width, "height": 800}, has_touch=is_phone) as context:
            page = context.new_page()
            page.set_default_timeout(180_000)  # Speed is for the benchmark to judge.
            page.on("console", lambda message: faults.append(message.text))
            page.on("pageerror", faults.append)
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or faults.append(sent.url))
            page.goto(path.as_uri() + address)
            page.press_at = page.touchscreen.tap if is_phone else page.mouse.click
            yield page
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert faults == []

    with ExitStack() as stack:
        yield lambda path, address="": stack.enter_context(opened(path, address))


def selected(page):
    """The frames that the inspector names, which must be those of its pictures."""
    frames = re.match(r"Frame (-?\d+)(?: and (-?\d+))?", page.inner_text("#verdict")).groups()
    frames = tuple(int(frame) for frame in frames if frame)
    tags = page.locator("#selected-pictures .tag").all_text_contents()
    assert tuple(int(re.match(r"-?\d+", tag)[0]) for tag in tags) == frames
    return frames


def go_to(page, typed):
    page.fill("#frame-number", str(typed))
    page.press("#frame-number", "Enter")


def layer(page, plot, index):
    """The BGRA pixels of a plot's content (0) or its selection (1)."""
    page.evaluate("new Promise(requestAnimationFrame)")
    uri = page.locator(f"#{plot}-plot canvas").nth(index).evaluate("canvas => canvas.toDataURL()")
    return cv2.imdecode(np.frombuffer(base64.b64decode(uri.split(",")[1]), np.uint8), cv2.IMREAD_UNCHANGED)


def loop_pixels(page, plot):
    """The x and y of what is drawn as a loop."""
    return np.argwhere((layer(page, plot, 0) == (*LOOP_GREEN, 255)).all(axis=2))[:, ::-1]


def press(page, plot, x, y):
    box = page.locator(f"#{plot}-plot")
    box.evaluate("box => box.scrollIntoView()")
    corner = box.bounding_box()
    page.press_at(corner["x"] + float(x), corner["y"] + float(y))


def is_marked(page, plot, x, y):
    return layer(page, plot, 1)[max(y - 6, 0) : y + 7, max(x - 6, 0) : x + 7, 3].max() > 200


def test_picking_a_loop_on_any_chart_selects_it_on_all(visit, demo_output):
    page, plots = visit(demo_output / "report.html"), ("trajectory", "matrix", "timeline")
    loops = {tuple(map(int, line.split(",")[:2])) for line in (demo_output / "loops.csv").read_text().splitlines()[1:]}
    for plot in plots:
        go_to(page, 30)
        before = [layer(page, other, 1) for other in plots]
        spots = loop_pixels(page, plot)
        x, y = spots[spots[:, 1].argmin() if plot == "trajectory" else len(spots) // 3]
        press(page, plot, x, y)
        assert selected(page) in loops and is_marked(page, plot, x, y)
        assert all((layer(page, other, 1) != old).any() for other, old in zip(plots, before, strict=True))
        assert page.inner_text("#verdict .badge") == "Loop" and page.is_visible("#selected-pictures svg")
    assert page.locator("#selected-pictures img").evaluate_all("all => all.map(img => img.naturalWidth)") == [320, 320]


def test_each_value_stands_beside_its_own_threshold(visit, tmp_path):
    checks = Check("matches", 40, 8), Check("zoom", 0.125, None), Check("evidence", 2.5, 9), Check("odd", np.inf, None)
    results = results_with(range(50))
    results[49] = Result(49, Reason.WEAK, (), (Candidate(3, 0, 0.1, 7, 30, Reason.WEAK, checks, probability=0.31),))
    write(tmp_path / "report.html", results)
    page = visit(tmp_path / "report.html", "#frame=49")
    page.click("#measured summary")
    text = " ".join(page.inner_text("#selected").split())
    assert "probability 31%" in text and "matches 40 8 passes evidence 2.5 9 FAILS" in text
    assert "zoom 0.125 odd inf" in text


def test_any_pair_of_the_matrix_can_be_picked_from_either_side(visit, demo_output):
    page = visit(demo_output / "report.html")
    height, width = layer(page, "matrix", 0).shape[:2]
    for x, y in ((0.45, 0.6), (0.68, 0.35)):
        press(page, "matrix", x * width, y * height)
        query, match = selected(page)
        assert 85 < query < 115 and 50 < match < 75 and page.inner_text("#verdict .badge") == "Not tried"
    assert page.inner_text("#command").endswith(f"explain {demo_output} {query} {match}")


def test_places_and_cards_select(visit, demo_output):
    page = visit(demo_output / "report.html")
    picture = page.locator(".place button").last
    frame = int(picture.inner_text())
    picture.click()
    assert selected(page)[0] == frame and page.locator(".place.current").count() == 1
    assert re.search(r"place\s+\w+ \d+%", page.inner_text("#selected-facts"))
    press(page, "timeline", 56, 10)
    assert selected(page)[0] < 8 and page.get_attribute(".place.current", "data-place") == "0"
    page.click("#revisits button")
    assert page.inner_text("#verdict .badge") == "Loop" and page.locator("#revisits .current").count() == 1
    page.click("#stretches .link")
    assert "No loop" in page.inner_text("#verdict") and len(page.inner_text("#advice")) > 60
    page.click("#outcomes [data-reason=accepted]")
    assert page.inner_text("#verdict .badge") == "Loop"


def test_keys_and_numbers_reach_every_keyframe(visit, tmp_path):
    ids = [*range(0, 40, 2), *range(1000, 1040)]
    write(tmp_path / "report.html", results_with(ids, {1010: 4, 1030: 24}))
    page = visit(tmp_path / "report.html")
    go_to(page, 0)
    for id in ids[1:]:
        page.keyboard.press("ArrowRight")
        assert page.input_value("#frame-number") == str(id)
    for key, frames in (("p", (1030, 24)), ("[", (1011,)), ("p", (1010, 4)), ("m", (4,)), ("Shift+ArrowRight", (24,))):
        page.keyboard.press(key)
        assert selected(page) == frames
    page.click("#selected-facts .link")
    assert selected(page) == (1030, 24)
    page.keyboard.press("n")
    assert selected(page) == (1030, 24) and "no later loop" in page.inner_text("#notice")
    page.keyboard.press("g")
    page.keyboard.type("7\n")
    assert selected(page) == (6,) and "7 was not a keyframe" in page.inner_text("#notice")
    for typed, frame, notice in (
        (" 1,005 ", 1005, ""),
        ("1.5", 1005, "not a frame"),
        ("99999", 1039, "is not in"),
    ):
        go_to(page, typed)
        assert selected(page) == (frame,) and notice in page.inner_text("#notice")
    page.press("#timeline-plot", "Home")
    page.wait_for_url("**#frame=0")
    assert selected(visit(tmp_path / "report.html", "#frame=1020&match=8")) == (1020, 8)


def test_after_a_stop_the_axes_are_still_in_frames(visit, tmp_path):
    ids = [*range(100), *range(900, 1000)]
    write(tmp_path / "report.html", results_with(ids, {id: id - 900 for id in range(900, 1000)}))
    page = visit(tmp_path / "report.html")
    assert page.is_visible("#timeline .stop-key")
    for plot, axis, margins in (("timeline", 0, (50, 8)), ("matrix", 1, (4, 20))):
        length = layer(page, plot, 0).shape[1 - axis] - sum(margins)
        shares = (loop_pixels(page, plot)[:, axis] - margins[0]) / length
        assert np.allclose([shares.min(), shares.max()], [0.9, 1], atol=0.015)
    ticks = page.evaluate("timelinePlot.axis.ticks(0, 1, 1000, 50)")
    assert len(ticks) > 4 and all(abs(share - int(label) / 1000) < 0.001 for share, label in ticks)
    press(page, "timeline", 50 + (layer(page, "timeline", 0).shape[1] - 58) / 2, 10)
    assert selected(page) == (99,)


def test_zooming_keeps_the_selection_in_view(visit, tmp_path, laps):
    results = results_with(range(len(laps)), {id: id - 80 for id in range(80, len(laps))})
    write(tmp_path / "report.html", results, odometry=laps.poses)
    page = visit(tmp_path / "report.html")
    for plot in ("trajectory", "matrix", "timeline"):
        whole = layer(page, plot, 0)
        for _ in range(3):
            page.press(f"#{plot}-plot", "+")
        for frame in (90, 130):
            go_to(page, frame)
            assert layer(page, plot, 1)[..., 3].max() == 255 and (layer(page, plot, 0) != whole).any()
        for _ in range(3):
            page.locator(f"#{plot}-zoom button").first.click()
        assert (layer(page, plot, 0) == whole).all()


def test_the_mouse_scrubs_zooms_and_pans_and_the_routes_swap(visit, demo_output):
    page = visit(demo_output / "report.html")
    corrected = loop_pixels(page, "trajectory")
    page.click("#routes >> text=Odometry")
    assert page.inner_text("#route-name") == "Odometry"
    assert not np.array_equal(loop_pixels(page, "trajectory"), corrected)
    press(page, "timeline", 60, 60)
    box = page.locator("#timeline-plot").bounding_box()
    middle, y = box["x"] + 50 + (box["width"] - 58) / 2, box["y"] + 60

    def drag(start, end):
        page.mouse.move(start, y)
        page.mouse.down()
        page.mouse.move(end, y, steps=2)
        page.mouse.up()

    drag(middle - 80, middle)
    assert abs((frame := selected(page)[0]) - 79) <= 2
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.locator("#timeline-plot.zoomed").wait_for()
    drag(middle, box["x"] + 50)
    page.mouse.move(middle, y)
    assert selected(page)[0] == frame and abs(int(page.inner_text("#timeline .tip").split()[0]) - 119) <= 2


def test_loops_to_an_earlier_session_are_drawn_and_picked(visit, two_sessions):
    for name in ("second", "localised"):
        page = visit(two_sessions / name / "report.html")
        assert "earlier sessions" in page.inner_text("#trajectory")
        for plot in ("trajectory", "matrix"):
            go_to(page, 0)
            spots = loop_pixels(page, plot)
            press(page, plot, *spots[len(spots) // 2])
            assert re.search(r"and \d+ of session 0\s+Loop", page.inner_text("#verdict"))
            assert "holds no pictures" in page.inner_text("#selected-pictures") and page.is_visible("#selected svg")
        assert page.inner_text("#command").endswith("--session 0")


@pytest.fixture(scope="module")
def two_sessions(laps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sessions")
    first, second = laps[:24].save(folder / "a", depth=True), laps[84:100].save(folder / "b", depth=True)
    for name, source, flags in (("first", first, []), ("localised", second, ["--localize"]), ("second", second, [])):
        assert run_cli("run", source, "--out", folder / name, "--map", folder / "site.map", *flags) == 0
    return folder


def test_a_run_with_no_loop_and_no_odometry_says_why(visit, tmp_path):
    results = [Result(id, Reason.FEW_FEATURES) for id in range(9)]
    write(tmp_path / "report.html", results, [np.zeros((48, 64), np.uint8)] * 9)
    page = visit(tmp_path / "report.html")
    box = page.locator("#correction").bounding_box()
    assert "no odometry" in page.inner_text("#correction") and box["y"] + box["height"] < 500
    press(page, "timeline", 200, 10)
    assert "too few features" in page.inner_text("#meaning") and "exposure" in page.inner_text("#advice")


def test_markup_in_names_and_labels_stays_text(visit, tmp_path):
    results = results_with(range(12))
    results[0] = Result(0, Reason.WEAK, (), (Candidate(1, 0, 0.1, 1, 9, Reason.WEAK, (Check(MARKUP, 1, 2),)),))
    names, places = [f"{id}{MARKUP}" for id in range(12)], dict.fromkeys(range(12), Place(0, MARKUP, 0.5))
    facts = RunFacts(MARKUP, MARKUP, notes=[MARKUP])
    write(tmp_path / "report.html", results, names=names, places=places, facts=facts)
    page = visit(tmp_path / "report.html", "#frame=" + MARKUP)
    go_to(page, 0)
    go_to(page, MARKUP)
    assert page.text_content("#selected-facts").count(MARKUP) == 2 and page.locator("img").count() == 0
    assert all(MARKUP in page.text_content(part) for part in ("#checks", "#notice", "#place-key", ".place", "header"))
    assert "<img" in page.text_content("#command")


def test_a_place_s_label_is_whole_or_in_the_key(visit, tmp_path):
    labels = "Living room with a long name", "Kitchen"
    places = {id: Place(id // 10, labels[id // 10 % 2], 0.7) for id in range(60)}
    write(tmp_path / "report.html", results_with(range(60)), places=places)
    page = visit(tmp_path / "report.html")
    drawn = page.evaluate("""() => {
        const pen = timelinePlot.content, drawn = [];
        pen.fillText = (text) => drawn.push([text, pen.measureText(text).width / timelinePlot.width]);
        timelinePlot.drawPlaces(pen);
        return drawn;
    }""")
    assert all(text in labels and share < 1 / 6 for text, share in drawn)
    assert len(drawn) == (3 if page.viewport_size["width"] > 500 else 0)
    assert all(label in page.inner_text("#place-key") for label in labels)


def test_ids_in_any_order_and_of_any_size(visit, tmp_path):
    ids = [2**62 + 1, -5, 2**62, 7, *range(100, 120)]
    results = results_with(ids, {119: 2**62})
    write(tmp_path / "report.html", [replace(result, stamp_ns=0) for result in results])
    page = visit(tmp_path / "report.html")
    assert selected(page) == (119, 2**62)
    for id in ids[:4]:
        go_to(page, id)
        assert selected(page) == (id,)


@pytest.fixture(scope="module")
def long_report(laps, lap_images, tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "report.html"
    write_long_report(path, 20_000, laps, lap_images)
    return path


def test_twenty_thousand_keyframes_fit_and_a_borrowed_picture_says_so(visit, long_report):
    assert long_report.stat().st_size < 25e6
    page, borrowed = visit(long_report), 0
    go_to(page, 19_990)
    for frame in range(19_991, 20_000):
        page.keyboard.press("ArrowRight")
        assert selected(page)[0] == frame
        shown = page.locator("#selected-pictures img").first.get_attribute("alt")
        if shown != f"Frame {frame}":
            borrowed += 1
            assert f"neighbour {shown.split()[1]}" in page.inner_text("#selected-pictures")
            assert "to stay small" in page.inner_text("#selected-facts") and not page.is_visible("#selected svg")
    assert borrowed
    page.click("#revisits summary")
    page.locator("#revisits details button").first.scroll_into_view_if_needed()
    page.locator("#revisits details img").first.wait_for()
