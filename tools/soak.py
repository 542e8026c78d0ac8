"""Mistreat a map for a while, and check that it keeps every keyframe that `add` has returned.

A writer adds, removes, backs up, copies its own folder, closes and reopens, with a checkpoint every few commits.
Meanwhile it is read, backed up, visited by plain SQLite, interrupted and at last killed. Then the next one starts.

python -m tools.soak [--minutes 10]
"""

import argparse
import itertools
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from loopclosure import Features, LoopDetector, Vocabulary
from loopclosure.store import MapStore, checkpoints

_PLACES = 150  # Ids that are this far apart show the same place, so that there are loops to store.
_MOST_KEYFRAMES = 400  # Then a new map starts, since each check reads all of it.


def features_of(id: int) -> Features:
    rng = np.random.default_rng(id % _PLACES)
    return Features(rng.uniform(0, 479, (100, 2)), rng.integers(0, 256, (100, 32), np.uint8), (640, 480))


def require_keyframes(path: Path, ids: set[int]) -> None:
    """The file is whole, and holds these keyframes with their own features."""
    with MapStore(path, read_only=True) as store, store.snapshot():
        store.check()
        keys = {keyframe.id: keyframe.key for keyframe in store.keyframes()}
        if lost := ids - keys.keys():
            raise SystemExit(f"{path} has lost keyframes {sorted(lost)}")
        for id in ids:
            if not np.array_equal(store.view(keys[id]).features.descriptors, features_of(id).descriptors):
                raise SystemExit(f"keyframe {id} of {path} has changed")


class Writer:
    """Runs in a process of its own, and notes in a file what it has done, or before a removal what it will do."""

    def __init__(self, path: Path, notes: Path, first_id: int, pause: float) -> None:
        self._path, self._notes, self._pause = path, notes, pause
        self._ids, self._rng = itertools.count(first_id), random.Random(first_id)
        self._added: list[int] = []
        self._is_armed = False

    def run(self, vocabulary: Vocabulary) -> None:
        checkpoints.COMMITS_BETWEEN, checkpoints.SECONDS_BETWEEN = self._rng.choice([1, 3, 20]), 0.05
        signal.signal(signal.SIGINT, self._interrupt)
        while True:
            detector, self._added = LoopDetector(vocabulary, map=self._path), []
            for _ in range(self._rng.randint(20, 200)):
                self._attempt(self._step, detector)
                time.sleep(self._pause)
            self._attempt(LoopDetector.close, detector)
            detector.close()
            self._note("reopenings")

    def _interrupt(self, *_: object) -> None:
        if self._is_armed:
            self._is_armed = False
            raise KeyboardInterrupt

    def _attempt(self, action: Callable[[LoopDetector], None], detector: LoopDetector) -> None:
        try:
            self._is_armed = True
            action(detector)
            self._is_armed = False
        except KeyboardInterrupt:
            self._note("interrupts")

    def _step(self, detector: LoopDetector) -> None:
        chance = self._rng.random()
        if chance < 0.9 or not self._added:
            detector.add(features_of(id := next(self._ids)), id=id)
            self._note("adds", id)
            self._added.append(id)
        elif chance < 0.95:
            self._note("removals", id := self._added.pop(self._rng.randrange(len(self._added))))
            detector.remove(id)
        elif chance < 0.98:
            detector.flush()
        elif chance < 0.99:
            detector.backup(copy := self._notes.with_name(f"backup{next(self._ids)}.db"))
            self._is_armed = False
            require_keyframes(copy, set(self._added))
            self._note("backups by the writer")
        else:
            self._is_armed = False
            shutil.copytree(self._path.parent, self._notes.with_name("copy"), dirs_exist_ok=True)
            self._note("folder copies")

    def _note(self, event: str, id: int = -1) -> None:
        was_armed, self._is_armed = self._is_armed, False
        with self._notes.open("a") as file:
            file.write(f"{event},{id}\n")
        self._is_armed = was_armed


def noted(notes: Path) -> tuple[Counter[str], set[int], set[int]]:
    """Each event's count, the ids that were added, and those that may have been removed."""
    rows = [line.split(",") for line in notes.read_text().split("\n")[:-1]]
    added, removed = ({int(id) for event, id in rows if event == name} for name in ("adds", "removals"))
    return Counter(event for event, _ in rows), added, removed


def visit(path: Path, notes: Path, held: set[int], rng: random.Random) -> str:
    """One thing that another process may do beside the writer."""
    chance, added = rng.random(), noted(notes)[1]
    if chance < 0.3:
        with LoopDetector(map=path, read_only=True) as reader:
            reader.query(features_of(rng.randrange(_PLACES)))
        return "readers"
    if chance < 0.6:
        with MapStore(path, read_only=True) as store:
            store.backup(copy := notes.with_name("backup.db"))
        require_keyframes(copy, held | added - noted(notes)[2])
        copy.unlink()
        return "backups from outside"
    if chance < 0.8:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("SELECT count(*) FROM keyframes").fetchall()
        return "visits by plain SQLite"
    with MapStore(path, read_only=True) as store, store.snapshot():
        store.check()
    return "whole checks"


def soak(folder: Path, seconds: float, pause: float, seed: int) -> Counter[str]:
    rng, totals, end = random.Random(seed), Counter[str](), time.monotonic() + seconds
    vocabulary = Vocabulary.train([features_of(id).descriptors for id in range(50)], 8, 3)
    path, notes, held = folder / "site" / "map.db", folder / "scratch" / "notes", set[int]()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Each writer inherits that, until it is ready.
    try:
        for turn in itertools.count(1):
            if not held or len(held) > _MOST_KEYFRAMES:
                shutil.rmtree(path.parent, ignore_errors=True)
                with LoopDetector(vocabulary, map=path) as detector:
                    held = {detector.add(features_of(0), id=0).id}
            notes.parent.mkdir()
            notes.touch()
            writer = Writer(path, notes, turn * 10**6, pause)
            process = multiprocessing.get_context("fork").Process(target=writer.run, args=(vocabulary,))
            process.start()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            try:
                for _ in range(rng.choice([1, 10, 60])):
                    time.sleep(rng.uniform(0, 0.02 + 4 * pause))
                    if rng.random() < 0.85:
                        os.kill(process.pid, signal.SIGINT)
                    else:
                        totals[visit(path, notes, held, rng)] += 1
            finally:
                process.kill()
                process.join()
            if process.exitcode != -signal.SIGKILL:
                raise SystemExit("the writer failed")
            events, added, removed = noted(notes)
            held |= added - removed
            require_keyframes(path, held)
            totals += events + Counter(kills=1)
            shutil.rmtree(notes.parent)
            if time.monotonic() > end:
                break
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--pause", type=float, default=0.002, help="seconds between the writer's steps")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.getLogger("loopclosure").setLevel(logging.ERROR)  # Closing beside a reader warns.
    with tempfile.TemporaryDirectory() as folder:
        totals = soak(Path(folder), options.minutes * 60, options.pause, options.seed)
    print(f"Nothing was lost on SQLite {sqlite3.sqlite_version}:")
    print(", ".join(f"{count} {event}" for event, count in totals.most_common()))


if __name__ == "__main__":
    main()
