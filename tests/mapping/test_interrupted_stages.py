"""An exception at any line of the detector's own code leaves memory and file in agreement."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import loopclosure
from loopclosure import Features, LoopDetector
from loopclosure.store import MapStore
from tests.mapping.helpers import pose, random_features

PACKAGE = str(Path(loopclosure.__file__).parent)
PLACES = 9


class Tripwire:
    """Raises at the first line of the package that it has not raised at before."""

    def __init__(self):
        self.tripped = set()

    def trace(self, frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line" and (line := (frame.f_code, frame.f_lineno)) not in self.tripped:
            self.tripped.add(line)
            raise KeyboardInterrupt
        return self.trace

    def interrupts(self, call, *arguments, **options):
        sys.settrace(self.trace)
        try:
            call(*arguments, **options)
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(None)
        return False


def frame_of(id, site=0):
    place = random_features(site * PLACES + id % PLACES, 120)
    return Features(place.points + 4 * (id // PLACES % 3), place.descriptors, place.image_size, place.angles)


def stored_ids(detector):
    return set(detector.trajectory().ids)


@pytest.mark.parametrize("cap", [None, pytest.param(30, marks=pytest.mark.slow)])
def test_the_detector_goes_on_after_an_exception_at_each_line_of_add_remove_and_flush(tmp_path, cap):
    rng, wire, ids = np.random.default_rng(0), Tripwire(), itertools.count()
    config = {"map": {"max_keyframes": cap}, "odometry": {"check": False}}
    detector = LoopDetector(config=config, map=tmp_path / "map")

    def add(site=0):
        id = next(ids)
        detector.add(frame_of(id, site), id, odometry=pose((id, 0, 0)), descriptor=rng.normal(size=4))

    for _ in range(2 * PLACES):
        add()
    for change in (add, lambda: detector.remove(min(stored_ids(detector))), detector.flush):
        while wire.interrupts(change):
            assert len(detector) == len(stored_ids(detector))
            add()
            while len(detector) > 4 * PLACES:
                detector.remove(min(stored_ids(detector)))
    assert len(wire.tripped) > 400
    id = next(ids)
    assert detector.query(frame_of(id)).candidates[0].match_id % PLACES == id % PLACES
    for _ in range(2 * PLACES):
        add(site=1)
    kept = stored_ids(detector)
    detector.close()
    with MapStore(tmp_path / "map", read_only=True) as store:
        store.check()
        links = [link.view_keys for link in store.links()]
        assert {keyframe.id for keyframe in store.keyframes()} == kept and len(links) == len(set(links)) > 0
