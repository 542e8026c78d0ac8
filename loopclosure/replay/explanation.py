"""One pair of a finished run: what the run decided, and the pair verified again from its source."""

import json
from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from loopclosure.config import Config
from loopclosure.detector import LoopDetector
from loopclosure.errors import InputError, SourceError
from loopclosure.evaluation.detections import Row, read_rows
from loopclosure.replay.feeds import MapFeed
from loopclosure.replay.output import CONFIG, KEYFRAMES, LOOPS, read_run
from loopclosure.report.pair import PairSide, draw_pair, stage_table
from loopclosure.report.reasons import MEANINGS, SHORT, SHORT_MEANING, advice_for, outcome_of
from loopclosure.results import Check, Reason
from loopclosure.sources import open_source
from loopclosure.store import is_map


def explain(folder: Path, query: int, match: int, picture: Path, session: int | None = None, **stages: Any) -> str:
    """Draw the pair's matches and describe each stage. `session` is the match's, if it is in the run's map.

    `stages` are the detector's `extractor` and `matcher`.
    """
    run, config = read_run(folder), Config.load(folder / CONFIG)
    keyframes = {row["query"]: row for row in read_rows(folder / KEYFRAMES)}
    keyframe = keyframes.get(str(query))
    rows = [row for row in read_rows(folder / LOOPS) if row["query"] == str(query)] + [keyframe] * bool(keyframe)
    same = [row for row in rows if row and row["match"] == str(match) and session in (None, int(row["match_session"]))]
    if session is None:
        session = int(same[0]["match_session"]) if same else run["session"] - run["localize"]
    is_stored = session != run["session"]
    sides, alone = _compared(run, config, query, match, session if is_stored else None, stages)
    draw_pair(sides[0], sides[1], alone.pairs, picture)

    reason = same[0].get("reason", Reason.ACCEPTED) if same else keyframe["reason"] if keyframe else alone.reason
    is_loop = bool(same) and reason == Reason.ACCEPTED
    cells = [row.get(column) or "[]" for column in ("checks", "pose_checks") for row in same]
    recorded = list({check[0]: Check(*check) for cell in cells for check in json.loads(cell)}.values())
    of_session = f" of session {session}" if is_stored else ""
    counts = [len(side.features) for side in sides]
    parts = [
        f"Frame {query} ({counts[0]} features) against frame {match}{of_session} ({counts[1]} features)",
        f"In the run: {_history(query, keyframe, same[0] if same else None, run)}",
        stage_table(recorded, reason) if recorded else "",
        "" if is_stored or str(match) in keyframes else f"Frame {match} was not a keyframe, so nothing could match it.",
        f"As a lone pair: {_lone_verdict(alone.reason, is_loop)}",
        stage_table(alone.checks, Reason.ACCEPTED if is_loop else alone.reason),
    ]
    if is_loop and any(outcome_of(check, reason) == SHORT for check in (*recorded, *alone.checks)):
        parts.append(SHORT_MEANING)
    if advice := advice_for(reason, config):
        parts.append(f"If it should be a loop: {advice}")
    for stage in ("extractor", "matcher"):
        if run.get(stage) and not stages.get(stage):
            parts.append(f"The run had its own {stage}, {run[stage]}. The lone pair has it only with --{stage}.")
    parts += [f"Note from the run: {note}" for note in run.get("notes", ())]
    return "\n\n".join([*filter(None, parts), f"Drew the matches in {picture}"])


def _compared(
    run: Mapping[str, Any], config: Config, query: int, match: int, session: int | None, stages: Mapping[str, Any]
) -> tuple[list[PairSide], Any]:
    """Both sides, and what the detector makes of them. With a `session`, the match is taken from the run's map."""
    if session is not None and not run["map"]:
        raise InputError(f"this run had no map, so there is no session {session}")
    source = Path(run["source"])
    if not source.exists():
        raise SourceError(f"the run's source, {source}, is no longer there")
    map = run["map"] if session is not None else source if is_map(source) and not run["vocabulary"] else None
    config = config.updated(scenes={"enabled": False}, learned={"enabled": False})
    with LoopDetector(run["vocabulary"], config, map=map, read_only=map is not None, **stages) as detector:
        read = _read_sides(source, {query, match} if session is None else {query}, detector)
        sides = read[query], read[match] if session is None else PairSide(detector.features(match, session), None)
        alone, *features = detector.compare(*(side.features if side.image is None else side.image for side in sides))
    return [PairSide(used, side.image) for used, side in zip(features, sides, strict=True)], alone


def _read_sides(source: Path, positions: Collection[int], detector: LoopDetector) -> dict[int, PairSide]:
    sides: dict[int, PairSide] = {}
    if is_map(source):
        with closing(MapFeed(source, detector.config)) as feed:
            for position, keyframe in feed.frames(detector, 1, lambda: len(sides) == len(positions)):
                if keyframe and position in positions:
                    sides[position] = PairSide(keyframe.observation.views[0].features, None)
    else:
        # The calibration stays, since it decides how an image is split and turned.
        images_only = detector.config.updated(source=dict.fromkeys(("depth", "right", "odometry"), "none"))
        with open_source(source, images_only.source) as recording:
            for frame in recording.fetch(positions):
                sides[frame.position] = PairSide(detector.extract(frame.image), frame.image)
    if missing := sorted(set(positions) - set(sides)):
        raise InputError(f"{source} has no readable frame {missing[0]}")
    return sides


def _history(query: int, keyframe: Row | None, pair: Row | None, run: Mapping[str, Any]) -> str:
    """What the run decided, with the sequence evidence and the odometry that a lone pair lacks."""
    if (row := pair or keyframe) is None:
        return f"frame {query} was not a keyframe."
    reason = row.get("reason", Reason.ACCEPTED)
    if not row["match"]:
        return _with_meaning(reason)
    evidence = f"scored {float(row['score']):.4g} with {row['inliers']} inliers"
    evidence += f", for a probability of {float(row['probability']):.3g}" if row.get("probability") else ""
    if pair is None:
        outcome = "its loop" if reason == Reason.ACCEPTED else "its best candidate"
        verdict = "" if reason == Reason.ACCEPTED else f" The verdict was {_with_meaning(reason)}"
        return f"this pair was not chosen. Frame {row['match']} was {outcome}, and {evidence}.{verdict}"
    if reason != Reason.ACCEPTED:
        return f"{_with_meaning(reason)} This pair {evidence}."
    pose = f"a {row['pose_kind']} pose" if row["pose_kind"] else "no pose"
    pose += "" if run["camera"] else ", since there is no calibration"
    return f"{reason}. This pair {evidence}. It is confirmed by {row['confirmed_by']}, and has {pose}."


def _lone_verdict(reason: Reason, is_loop: bool) -> str:
    if reason == Reason.ACCEPTED:
        return "the two images are proof enough."
    if is_loop:
        return f"not proof enough ({reason}). The run also had the keyframes around it, and knew the map."
    if reason in (Reason.HELD, Reason.UNCONFIRMED):
        return "the two images suggest one place, but are not proof enough."
    return _with_meaning(reason)


def _with_meaning(reason: Any) -> str:
    return f"{reason}. {MEANINGS.get(reason, '')}"
