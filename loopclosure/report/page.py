"""Assembles report.html."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from loopclosure.errors import InputError
from loopclosure.features import Features
from loopclosure.files import replacing
from loopclosure.report import charts, episodes
from loopclosure.report.collector import RunReport
from loopclosure.report.gallery import MAX_LINES, Gallery, Pair, data_uri
from loopclosure.report.reasons import MEANINGS
from loopclosure.report.records import Closure, Keyframe
from loopclosure.report.similarity import heat_map, similarity_matrix
from loopclosure.results import Reason

if TYPE_CHECKING:
    from loopclosure.detector import LoopDetector

_REVISITS = 60
_PICTURED_LOOPS = 180
_MISSES = 12
_MATRIX_KEYFRAMES = 400
_MATRIX_SIDE = 1000


def write_page(
    path: Path,
    report: RunReport,
    detector: LoopDetector,
    facts: Mapping[str, object],
    notes: Sequence[str],
    corrected: Mapping[int, np.ndarray],
    places: Mapping[int, tuple[int | None, str]],
) -> None:
    page = _Page(report, detector)
    stays = charts.stays_of(list(report.keyframes), places)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        optimized=False,  # It would take longer than the one rendering.
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = templates.get_template("report.html").render(
        facts=facts,
        notes=notes,
        keyframes=report.keyframes,
        has_names=len({keyframe.name for keyframe in page.keyframes}) > 1,  # A bag's frames all bear its topic.
        closures=report.closures,
        session=detector.session,
        reasons=Counter(keyframe.reason for keyframe in report.keyframes.values()).most_common(),
        meanings=MEANINGS,
        stages=charts.stages_of(report.seconds, len(report.keyframes)),
        stays=stays,
        colours=charts.colours_of(stay.label for stay in stays),
        loop_stays=charts.stays_of(list(report.keyframes), {loop.query: (None, "loop") for loop in report.closures}),
        matrix=page.matrix(),
        misses=[(keyframe, page.miss(keyframe)) for keyframe in episodes.near_misses(page.keyframes, _MISSES)],
        **page.motion(corrected),
        **page.revisits(),
        gallery=page.gallery,
        max_lines=MAX_LINES,
    )
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8", "replace")  # A file name need not be valid Unicode.


class _Page:
    def __init__(self, report: RunReport, detector: LoopDetector) -> None:
        self.report, self.detector = report, detector
        self.keyframes = list(report.keyframes.values())
        self.gallery = Gallery(report, detector.session)
        self.own_loops = [(loop.query, loop.match) for loop in report.closures if loop.session == detector.session]

    def revisits(self) -> dict[str, Any]:
        every = episodes.revisits_of(self.report.closures, self.report.keyframes)
        longest = sorted(sorted(range(len(every)), key=lambda index: -len(every[index]))[:_REVISITS])
        listed = [every[index] for index in longest]
        each = _PICTURED_LOOPS // (1 if len(self.report.closures) <= _PICTURED_LOOPS else len(listed))
        shown = []
        for loops in listed:
            first = list(dict.fromkeys([loops[0], max(loops, key=lambda loop: loop.score)]))
            more = [loop for loop in episodes.spread(loops, each) if loop not in first]
            shown.append((loops, self._pictured(first), more))
        # Only now the others, so that every revisit gets its first pictures before the budget is spent.
        return {"revisit_count": len(every), "revisits": [(*front, self._pictured(more)) for *front, more in shown]}

    def miss(self, keyframe: Keyframe) -> Pair | None:
        assert keyframe.best is not None
        match, session = keyframe.best.match_id, keyframe.best.match_session
        first, second = self._features(keyframe.position), self._features(match, session)
        if first is None or second is None:
            return self.gallery.pair(keyframe.position, match, session)
        pairs = self.detector.compare(first, second)[0].pairs
        lines = np.hstack([first.points[pairs[:, 0]], second.points[pairs[:, 1]]])
        return self.gallery.pair(keyframe.position, match, session, lines, (first.image_size, second.image_size))

    def motion(self, corrected: Mapping[int, np.ndarray]) -> dict[str, Any]:
        odometry = {
            keyframe.position: keyframe.odometry for keyframe in self.keyframes if keyframe.odometry is not None
        }
        corrected = {position: corrected[position] for position in self.report.keyframes if position in corrected}
        trajectories = {name: poses for name, poses in (("Odometry", odometry), ("Corrected", corrected)) if poses}
        if not trajectories:
            return {"plans": None}
        gaps, rule = episodes.gaps_of(self.report.keyframes, corrected or odometry)
        middles = [(gap, gap.keyframes[len(gap.keyframes) // 2].position) for gap in gaps[:_MISSES]]
        return {
            "plans": charts.plans_of(trajectories, self.own_loops),
            "gap_rule": rule,
            "gap_count": len(gaps),
            "gaps": [
                (
                    gap,
                    middle,
                    Counter(keyframe.reason for keyframe in gap.keyframes).most_common(),
                    self.gallery.pair(middle, gap.earlier, self.detector.session),
                )
                for gap, middle in middles
            ],
        }

    def matrix(self) -> dict[str, Any] | None:
        """Where this run stored no keyframes, only the best candidates are known."""
        sampled = episodes.spread(self.keyframes, _MATRIX_KEYFRAMES)
        stored = {
            keyframe.position: features
            for keyframe in sampled
            if (features := self._features(keyframe.position)) is not None
        }
        if len(stored) > 1:
            words = [
                self.detector.vocabulary.words(features.descriptors) if features else np.empty(0, int)
                for features in stored.values()
            ]
            cells = (np.arange(len(stored)) + 0.5) * _MATRIX_SIDE / len(stored)
            return {
                "uri": data_uri("png", heat_map(similarity_matrix(words))),
                "count": len(stored),
                "loops": charts.dots(np.interp(np.reshape(self.own_loops, (-1, 2))[:, ::-1], list(stored), cells)),
                "rejected": "",
                "rows": (min(stored), max(stored)),
                "columns": (min(stored), max(stored)),
            }
        compared = [(keyframe, keyframe.best) for keyframe in self.keyframes if keyframe.best]
        if not compared:
            return None
        pairs = np.array([(best.match_id, keyframe.position) for keyframe, best in compared], float)
        accepted = np.array([keyframe.reason == Reason.ACCEPTED for keyframe, _ in compared])
        low, high = pairs.min(axis=0), pairs.max(axis=0)
        points = (pairs - low + 0.5) * _MATRIX_SIDE / (high - low + 1)
        return {
            "uri": None,
            "loops": charts.dots(points[accepted]),
            "rejected": charts.dots(points[~accepted]),
            "rows": (int(low[1]), int(high[1])),
            "columns": (int(low[0]), int(high[0])),
        }

    def _pictured(self, loops: Sequence[Closure]) -> list[tuple[Closure, Pair | None]]:
        pictured = []
        for loop in loops:
            lines = np.frombuffer(self.report.spool.get(loop.lines), np.float32).reshape(-1, 4)
            ends = self._features(loop.query), self._features(loop.match, loop.session)
            sizes = [features.image_size if features else None for features in ends]
            pictured.append((loop, self.gallery.pair(loop.query, loop.match, loop.session, lines, sizes)))
        return pictured

    def _features(self, position: int, session: int | None = None) -> Features | None:
        """None for a frame that was only localised, or that the map's cap has dropped since."""
        if session is None and self.detector.read_only:
            return None
        try:
            return self.detector.features(position, session)
        except InputError:
            return None
