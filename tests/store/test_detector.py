"""The detector's side of backups, forks and real signals."""

import multiprocessing
import os
import random
import signal
from contextlib import suppress

import numpy as np
import pytest

from loopclosure import LoopDetector
from loopclosure.errors import MapError, interruptible
from loopclosure.graph import correction, optimisation
from loopclosure.store import MapStore
from tests.mapping.helpers import feed, random_features
from tools import soak

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.mark.parametrize("name", ["map.db", None])
def test_a_backup_is_a_map_of_its_own(name, small_vocabulary, tmp_path):
    with LoopDetector(small_vocabulary, map=name and tmp_path / name) as detector:
        feed(detector, [random_features(seed) for seed in range(5)])
        detector.name_place("dock", [3])
        detector.backup(copy := tmp_path / "backups" / "copy.db")
        detector.add(random_features(5))
    assert list(copy.parent.iterdir()) == [copy]
    with LoopDetector(map=copy) as restored:
        assert len(restored) == 5 and restored.vocabulary.fingerprint == small_vocabulary.fingerprint
        assert np.array_equal(restored.features(3, session=0).points, random_features(3).points)
        assert restored.find_place("dock") is not None
    with pytest.raises(MapError, match="closed"):
        detector.backup(tmp_path / "late.db")


def test_a_forked_child_gets_an_error_and_its_parent_goes_on(small_vocabulary, tmp_path):
    def child():
        with detector, pytest.raises(MapError, match="forked"):
            detector.add(random_features(1))

    with LoopDetector(small_vocabulary, map=tmp_path / "map.db") as detector:
        detector.add(random_features(0))
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join()
        assert process.exitcode == 0 and detector.add(random_features(2)).id == 1
    assert len(LoopDetector(map=tmp_path / "map.db")) == 2


def test_closing_does_not_repeat_an_optimisation_that_was_stopped(small_vocabulary, tmp_path, monkeypatch):
    monkeypatch.setattr(optimisation, "optimised", lambda *_: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr(correction, "bring_up_to_date", lambda *_: pytest.fail("optimised again"))
    with LoopDetector(small_vocabulary, map=tmp_path / "map.db") as detector, pytest.raises(KeyboardInterrupt):
        detector.optimise()


def test_only_a_system_error_that_wraps_another_is_unwrapped():
    @interruptible
    def fail(cause):
        raise SystemError from cause

    with pytest.raises(KeyboardInterrupt):
        fail(KeyboardInterrupt())
    with pytest.raises(SystemError):
        fail(None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # One may land in a finaliser.
def test_real_signals_come_out_as_themselves_and_cost_nothing(laps, tmp_path):
    rng, span, returned, interrupts = random.Random(0), 0.005, set(), 0
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with LoopDetector(camera=laps.camera, map=tmp_path / "map.db") as detector:
            for id, odometry in enumerate(laps.odometry()):
                image, depth = laps.image(id), laps.depth(id)
                with suppress(KeyboardInterrupt):
                    try:
                        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, span))
                        returned.add(detector.add(image, id, depth=depth, odometry=odometry).id)
                    finally:
                        signal.setitimer(signal.ITIMER_REAL, 0)
                interrupts += id not in returned
                span *= 0.9 if id in returned else 1.1  # About half are hit, on any machine.
                assert len(detector) == len(detector._store)
    finally:
        signal.signal(signal.SIGALRM, before)
    with MapStore(tmp_path / "map.db", read_only=True) as store:
        store.check()
        assert returned <= {keyframe.id for keyframe in store.keyframes()}
    assert min(interrupts, len(returned)) > 20 and os.listdir(tmp_path) == ["map.db"]  # noqa: PTH208


@pytest.mark.slow
def test_a_short_soak_loses_nothing(tmp_path):
    totals = soak.soak(tmp_path, seconds=10, pause=0.001, seed=0)
    assert totals["adds"] and totals["kills"]
