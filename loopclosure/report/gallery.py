"""The page's pictures and the inliers drawn on them, within a budget of bytes."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain

from loopclosure.report.records import Thumbnail
from loopclosure.report.table import KeyframeTable, RowPair

_LINES_SHARE, _FULL_SIZE_SHARE = 0.05, 0.15  # The least of the budget that inliers get, and pictures at full size.
_SMALL_PIXELS = 33_000
_SMALL_SHARE = 0.4  # The most of its bytes that a picture keeps when it is made small.
_COMPARED_AGAIN = 36
_OVERHEAD = 30  # Bytes of JSON round each entry.


def encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def pictures_of(table: KeyframeTable, featured: Sequence[RowPair], budget: float) -> dict[int, tuple[float, str]]:
    """Each row's aspect ratio and JPEG. If not all fit, the featured come first, and then the rest at even steps."""
    budget *= 1 - _LINES_SHARE
    total = sum(keyframe.picture[1] * 4 / 3 + _OVERHEAD for keyframe in table.own if keyframe.picture)
    full_size_until = max((budget - _SMALL_SHARE * total) / (1 - _SMALL_SHARE), _FULL_SIZE_SHARE * budget)
    pictures: dict[int, tuple[float, str]] = {}
    spent, first = 0, dict.fromkeys(row for pair in featured for row in pair[:2] if row is not None)
    for row in chain(first, _coarse_to_fine(len(table.own))):
        if row not in pictures and (thumbnail := table.thumbnail(row)):
            is_full_size = spent < full_size_until
            text = encoded((thumbnail if is_full_size else Thumbnail.of(thumbnail.image(), _SMALL_PIXELS)).jpeg)
            if (spent := spent + len(text) + _OVERHEAD) > budget:
                break
            pictures[row] = round(thumbnail.size[0] / thumbnail.size[1], 4), text
    return pictures


def lines_of(
    table: KeyframeTable, featured: Sequence[RowPair], pictures: Mapping[int, tuple[float, str]], budget: float
) -> dict[str, str]:
    """By "query match": each inlier's x, y, x, y, as 16-bit shares of the two images' sides.

    Lines on a neighbour's picture would mislead, so there are none for a pair that needs one.
    """
    budget -= sum(len(text) + _OVERHEAD for _, text in pictures.values())

    @cache
    def size_of(row: int) -> tuple[int, int] | None:
        if row < len(table.own) and table.own[row].picture:
            return table.own[row].size if row in pictures else None
        features = table.features(row)
        return None if features is None else features.image_size

    rejected = [pair for pair in featured if pair.record and not pair.record.is_loop][:_COMPARED_AGAIN]
    others = (pair for row in _coarse_to_fine(len(table.own)) for pair in table.pairs(row))
    loops = (pair for pair in chain(featured, others) if pair.record and pair.record.lines)
    lines: dict[str, str] = {}
    for query, match, record in chain(rejected, loops):
        if match is None or (key := f"{query} {match}") in lines:
            continue
        if (first := size_of(query)) is None or (second := size_of(match)) is None:
            continue
        if span := (record and record.lines) or _compared_again(table, query, match):
            shares = (table.spool.get_lines(span) + 0.5) / (*first, *second)
            lines[key] = encoded((65535 * shares.clip(0, 1)).astype("<u2").tobytes())
            if (budget := budget - len(lines[key]) - _OVERHEAD) < 0:
                break
    return lines


def _compared_again(table: KeyframeTable, query: int, match: int) -> tuple[int, int] | None:
    """A result does not hold a rejected candidate's inliers."""
    first, second = table.features(query), table.features(match)
    if first is None or second is None:
        return None
    found, first, second = table.detector.compare(first, second)
    return table.spool.put_lines(first.points[found.pairs[:, 0]], second.points[found.pairs[:, 1]])


def _coarse_to_fine(count: int) -> list[int]:
    """All indices, in an order of which every beginning is evenly spread."""
    return sorted(range(count), key=lambda index: f"{index:032b}"[::-1])
