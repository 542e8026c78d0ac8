"""Assembles report.html."""

from __future__ import annotations

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from importlib.resources import files
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup, escape

from loopclosure.files import replacing
from loopclosure.report.gallery import encoded, lines_of, pictures_of
from loopclosure.report.motion import RunMotion
from loopclosure.report.near_misses import near_misses
from loopclosure.report.overview import changed_settings, part_read, stage_times, visited_places
from loopclosure.report.reasons import BY_ODOMETRY, MEANINGS, SHORT_MEANING, advice_for
from loopclosure.report.records import RunFacts
from loopclosure.report.revisits import expected_matches, revisits_of
from loopclosure.report.script_data import keyframe_columns
from loopclosure.report.similarity import sampled_matrix
from loopclosure.report.stretches import Suspicion, stretches_of
from loopclosure.report.table import KeyframeTable, RowPair
from loopclosure.results import Place, Reason

PAGE_BYTES = 23_000_000
LEAST_PICTURE_BYTES = 4_000_000
_FEATURED_CARDS = 60  # Of each kind. They get their own pictures, where other keyframes may not.
_SCRIPTS = "run", "pictures", "plot", "trajectory", "matrix", "timeline", "inspector", "controls"

_as_json = partial(htmlsafe_json_dumps, separators=(",", ":"), allow_nan=False)


def write_page(
    path: Path,
    table: KeyframeTable,
    facts: RunFacts,
    places: Mapping[int, Place],
    seconds: Mapping[str, Sequence[float]],
) -> None:
    """The text and the numbers come first, and the pictures get what is left of `PAGE_BYTES`."""
    config, motion = table.detector.config, RunMotion(table)
    returns, plan, matrix = motion.returns(), motion.plan(), sampled_matrix(table)
    revisits, visited = revisits_of(table), visited_places(table, places)
    expected = expected_matches(table, revisits)
    stretches = stretches_of(table, returns.rows, expected)
    misses = near_misses(table, np.where(expected >= 0, expected, returns.rows))
    pressing = sorted(stretches, key=lambda stretch: (-stretch.suspicion, -len(stretch.rows)))
    longest = sorted(revisits, key=lambda revisit: -revisit.loops)
    lists = (
        [revisit.strongest for revisit in longest],
        misses,
        [stretch.example for stretch in pressing if stretch.suspicion],
        [RowPair(row, None) for place in visited for row in place.pictured],
    )
    featured = [pair for rank in islice(zip_longest(*lists), _FEATURED_CARDS) for pair in rank if pair]
    templates = _templates()
    name = Path(facts.source).name or "Loop closure report"
    body = templates.get_template("body.html").render(
        name=name,
        table=table,
        facts=facts,
        part_read=part_read(table, facts),
        settings={**facts.options, **changed_settings(config)},
        localising=table.detector.read_only,
        loops=[loop for *_, loop in table.loops()],
        motion=motion,
        returns=returns,
        plan=plan,
        matrix=matrix,
        revisits=longest,
        stretches=pressing,
        misses=misses,
        places=visited,
        reasons=Counter(keyframe.reason for keyframe in table.own).most_common(),
        advice={reason: advice_for(reason, config) for reason in Reason},
        stages=stage_times(seconds, len(table.own)),
    )
    data: dict[str, Any] = {
        **keyframe_columns(table, facts.read),
        "plan": plan,
        "matrix": {"rows": matrix.rows, "columns": matrix.columns, "levels": encoded(matrix.levels.tobytes())},
        "stretches": [(one.rows.start, one.rows.stop, one.suspicion.name.lower()) for one in stretches],
        "places": [(one.place.text, [(rows.start, rows.stop) for rows in one.visits]) for one in visited],
        "first": featured[0][:2] if featured else (0, None),
        "explain": f"loopclosure explain {shlex.quote(facts.folder)}",
        "byOdometry": BY_ODOMETRY,
        "hasCamera": table.detector.rig is not None,
    }
    numbers = _as_json(data)
    budget = max(PAGE_BYTES - len(numbers) - len(body.encode(errors="replace")), LEAST_PICTURE_BYTES)
    pictures = pictures_of(table, featured, budget)
    script = "\n".join((files(__package__) / "templates" / f"{part}.js").read_text("utf-8") for part in _SCRIPTS)
    text = templates.get_template("page.html").render(
        name=name,
        body=Markup(body),
        numbers=numbers,
        gallery=_as_json({"pictures": pictures, "lines": lines_of(table, featured, pictures, budget)}),
        script=Markup(script),
        script_hash=encoded(hashlib.sha256(script.encode()).digest()),
    )
    with replacing(path) as temporary:
        temporary.write_bytes(text.encode(errors="replace"))  # A file name need not be valid Unicode.


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        optimized=False,  # It would take longer than the one rendering.
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(Suspicion=Suspicion, meanings=MEANINGS, short_meaning=SHORT_MEANING)
    templates.filters["with_code"] = lambda text: Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
    return templates
