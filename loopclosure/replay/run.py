"""One pass of a feed through a detector, and the files that it leaves."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np

from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import LoopClosureError, SourceError, interruptible
from loopclosure.files import replacing
from loopclosure.frontend.keyframes import PreparedKeyframe
from loopclosure.graph.export import write_tum
from loopclosure.replay import output
from loopclosure.replay.controls import polite_interruption
from loopclosure.replay.feeds import MapFeed, RecordingFeed
from loopclosure.replay.ledger import Ledger
from loopclosure.replay.summary import Summary
from loopclosure.report import RunFacts, RunReport
from loopclosure.results import PoseKind

Progress = Callable[[int, int | None, int], None]
"""Takes the frames passed, the frames in all if that is known, and the loops so far."""


class Run:
    def __init__(
        self, feed: RecordingFeed | MapFeed, detector: LoopDetector, report: RunReport, summary: Summary
    ) -> None:
        self._feed, self._detector, self._report, self._summary = feed, detector, report, summary
        self._findings, self._ledger = feed.findings, Ledger(summary.localize)
        self._lacking: Counter[str] = Counter()
        self._has_odometry = False
        self._poses: dict[int, np.ndarray] = {}
        self._read: range | None = None
        self.failure: Exception | None = None

    def play(self, threads: int, progress: Progress | None) -> None:
        """Go as far as possible. What ends the run early is noted, and an error is kept in `failure`."""
        start = time.perf_counter()
        try:
            with (
                polite_interruption() as stop,
                closing(self._feed.frames(self._detector, threads, stop.is_set)) as frames,
            ):
                for position, keyframe in frames:
                    if keyframe:
                        self._process(position, keyframe)
                    self._summary.frames += 1
                    self._read = range(position if self._read is None else self._read.start, position + 1)
                    if progress:
                        progress(position + 1, self._feed.count, len(self._ledger.loops))
            if stop.is_set():
                raise KeyboardInterrupt
        except (KeyboardInterrupt, LoopClosureError, OSError) as error:
            if not self._ledger.keyframes:
                raise
            self._end_early(error)
        if not self._ledger.keyframes:
            raise SourceError(f"{self._summary.source} has no readable frame in the range that was asked for")
        try:
            loops = self._detector.flush()
            self._ledger.add_loops(loops)
            self._report.add_loops(loops)
        except (KeyboardInterrupt, LoopClosureError) as error:
            self._end_early(error)
        self._summary.seconds = time.perf_counter() - start

    def _end_early(self, cause: BaseException) -> None:
        if isinstance(cause, Exception):
            self.failure = self.failure or cause
        else:
            self._summary.interrupted = True
        self._summary.partial = self._summary.partial or (str(cause) if self.failure else "interrupted")

    def _process(self, position: int, keyframe: PreparedKeyframe) -> None:
        step = self._detector.localize if self._summary.localize else self._detector.add
        result = keyframe.hand_to(step, position)
        self._ledger.add(result, keyframe.name)
        self._report.add(result, keyframe.thumbnail, keyframe.odometry, keyframe.name)
        self._lacking.update(keyframe.lacks)
        self._has_odometry |= keyframe.odometry is not None
        if self._summary.localize and result.body_pose is not None:
            self._poses[position] = result.body_pose

    def write(self, folder: Path, config: Config | None, earlier: list[str]) -> None:
        """Replace the `earlier` results. The tables come first, so that a failure further on does not cost them.

        Ctrl-C gives up the optimisation, or after that the report. Without `config`, the file that is there stays.
        """
        with polite_interruption() as stop:
            self._write_tables(folder, config, earlier)
        try:
            try:
                if stop.is_set():
                    raise KeyboardInterrupt
                self._write_trajectory(folder)
            except KeyboardInterrupt:
                self._give_up(f"the poses are not optimised, and there is no {output.TRAJECTORY}")
            self._write_report(folder)
        except KeyboardInterrupt:
            self._give_up(f"there is no {output.REPORT}")
        finally:
            output.write_run(folder, {"version": version("loopclosure"), **asdict(self._summary)})

    def _give_up(self, loss: str) -> None:
        summary = self._summary
        summary.interrupted, summary.partial = True, f"{summary.partial or 'interrupted'}; {loss}"

    def _write_tables(self, folder: Path, config: Config | None, earlier: list[str]) -> None:
        ledger, detector, summary = self._ledger, self._detector, self._summary
        places = {} if summary.localize else detector.places()
        ledger.settle({place: [id for at, id in ids if at == detector.session] for place, ids in places.items()})
        self._summarise()
        ledger.write_loops(folder / output.LOOPS)
        ledger.write_keyframes(folder / output.KEYFRAMES)
        for name in (output.PLACES, output.TRAJECTORY, output.REPORT):
            if name in earlier:
                (folder / name).unlink(missing_ok=True)
        if config is not None:
            with replacing(folder / output.CONFIG) as temporary:
                temporary.write_text(config.to_yaml(), encoding="utf-8")
        summary.files += [output.LOOPS, output.KEYFRAMES, output.CONFIG, output.RUN]
        if detector.config.scenes.enabled or ledger.places():
            ledger.write_places(folder / output.PLACES)
            summary.files.append(output.PLACES)

    def _summarise(self) -> None:
        ledger, summary, findings = self._ledger, self._summary, self._findings
        for name, count in self._lacking.items():
            findings.warn(f"{count} of {len(ledger.keyframes)} keyframes had no {name} for their time")
        summary.notes += [diagnosis.message for diagnosis in self._detector.diagnoses]  # It has logged them.
        summary.keyframes, summary.loops = len(ledger.keyframes), len(ledger.loops)
        summary.metric_loops = sum(pair.pose_kind == PoseKind.METRIC for pair in ledger.loops)
        summary.skipped, summary.skipped_frames = findings.skipped, findings.skipped_frames
        summary.partial = summary.partial or findings.partial
        summary.uses_record_time = findings.uses_record_time
        summary.stage_seconds = dict(ledger.stage_seconds)

    def _write_trajectory(self, folder: Path) -> None:
        if self._has_odometry and not self._summary.localize and not self.failure:
            trajectory = self._detector.optimise()
            self._poses = dict(zip(trajectory.ids, trajectory.poses, strict=True))
        if self._poses:
            stamps = [self._ledger.keyframes[position].pair.query_stamp_ns for position in self._poses]
            stamps = [at * 10**9 if stamp is None else stamp for at, stamp in zip(self._poses, stamps, strict=True)]
            write_tum(stamps, self._poses.values(), folder / output.TRAJECTORY)
            self._summary.files.append(output.TRAJECTORY)

    @interruptible
    def _write_report(self, folder: Path) -> None:
        summary = self._summary
        notes = [f"Partial: {summary.partial}"] if summary.partial else []
        notes += [f"{summary.skipped} frames could not be read."] if summary.skipped else []
        options = {name: getattr(summary, name) for name in ("vocabulary", "map", "extractor", "matcher")}
        facts = RunFacts(
            summary.source,
            str(folder),
            self._read if isinstance(self._feed, RecordingFeed) else None,  # A map's ids need not count its frames.
            self._feed.count,
            summary.description,
            {name: value for name, value in options.items() if value},
            notes + summary.notes,
        )
        places = {position: row.place for position, row in self._ledger.keyframes.items() if row.place}
        self._report.write(folder / output.REPORT, self._detector, facts, self._poses, places)
        summary.files.append(output.REPORT)
