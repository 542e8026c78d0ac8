"""Verifying one pair of a finished run again, from its source."""

import json
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any

from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import InputError, SourceError
from loopclosure.evaluation.detections import read_rows
from loopclosure.replay.feeds import MapFeed
from loopclosure.replay.output import CONFIG, KEYFRAMES, LOOPS, read_run
from loopclosure.report.pair import Side, draw_pair, stage_table
from loopclosure.report.reasons import MEANINGS
from loopclosure.results import Check, Reason
from loopclosure.sources import open_source
from loopclosure.store import is_map


def explain(folder: Path, query: int, match: int, picture: Path, session: int | None = None) -> str:
    """Draw the pair's matches and describe each stage. `session` is the match's, if it is in the run's map."""
    run = read_run(folder)
    config = Config.load(folder / CONFIG).updated(scenes={"enabled": False}, learned={"enabled": False})
    rows = read_rows(folder / LOOPS) + read_rows(folder / KEYFRAMES)
    own = [row for row in rows if row["query"] == str(query)]
    same = [row for row in own if row["match"] == str(match) and session in (None, int(row["match_session"]))]
    if session is None:
        session = int(same[0]["match_session"]) if same else run["session"] - run["localize"]
    is_stored = session != run["session"]
    if is_stored and not run["map"]:
        raise InputError(f"this run had no map, so there is no session {session}")
    source = Path(run["source"])
    if not source.exists():
        raise SourceError(f"the run's source, {source}, is no longer there")
    map = run["map"] if is_stored else source if is_map(source) and not run["vocabulary"] else None
    with LoopDetector(run["vocabulary"], config, map=map, read_only=map is not None) as detector:
        sides = _read_sides(source, {query} if is_stored else {query, match}, detector)
        pair = sides[query], Side(detector.features(match, session), None) if is_stored else sides[match]
        comparison, *features = detector.compare(pair[0].features, pair[1].features)
    draw_pair(Side(features[0], pair[0].image), Side(features[1], pair[1].image), comparison.pairs, picture)
    lines = [
        f"Frame {query} ({len(features[0])} features) against frame {match}"
        + (f" of session {session}" if is_stored else "")
        + f" ({len(features[1])} features)\n",
        f"As a lone pair: {_with_meaning(comparison.reason)}\n",
        stage_table(comparison.checks),
        f"\nIn the run: {_history(query, own, same)}",
    ]
    if not is_stored and not any(row["query"] == str(match) for row in rows):
        lines.append(f"Frame {match} was not a keyframe, so nothing could match it.")
    return "\n".join([*lines, f"Drew the matches in {picture}"])


def _read_sides(source: Path, positions: Collection[int], detector: LoopDetector) -> dict[int, Side]:
    sides: dict[int, Side] = {}
    if is_map(source):
        with closing(MapFeed(source, detector.config)) as feed:
            for position, keyframe in feed.frames(detector, 1, lambda: len(sides) == len(positions)):
                if keyframe and position in positions:
                    sides[position] = Side(keyframe.observation.views[0].features, None)
    else:
        images_only = detector.config.updated(source=dict.fromkeys(("camera", "depth", "right", "odometry"), "none"))
        with open_source(source, images_only.source) as recording:
            for frame in recording.fetch(positions):
                sides[frame.position] = Side(detector.extract(frame.image), frame.image)
    if missing := sorted(set(positions) - set(sides)):
        raise InputError(f"{source} has no readable frame {missing[0]}")
    return sides


def _history(query: int, own: list[dict[str, Any]], same: list[dict[str, Any]]) -> str:
    """What the run decided, with the sequence evidence and the odometry that a lone pair lacks."""
    if not own:
        return f"frame {query} was not a keyframe."
    row = (same or own)[0]
    outcome = _with_meaning(row.get("reason", Reason.ACCEPTED))
    if not row["match"]:
        return outcome
    pair = "this pair" if same else f"the best candidate was frame {row['match']}, which"
    recorded = next((one["checks"] for one in same if one.get("checks")), None)
    table = f"\n\n{stage_table([Check(*check) for check in json.loads(recorded)])}\n" if recorded else ""
    return f"{pair} scored {float(row['score']):.4g} with {row['inliers']} inliers: {outcome}{table}"


def _with_meaning(reason: Any) -> str:
    return f"{reason}. {MEANINGS.get(reason, '')}"
