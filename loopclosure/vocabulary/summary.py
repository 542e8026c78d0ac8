"""A vocabulary described in words."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from loopclosure.vocabulary.descriptors import describe
from loopclosure.vocabulary.model import Vocabulary
from loopclosure.vocabulary.statistics import Usage, leaves_per_branch, leaves_per_level, word_ids


def summarise(vocabulary: Vocabulary, measured: Usage | None = None) -> dict[str, str]:
    """A line of text per topic."""
    tree = vocabulary.tree
    ids, branches = word_ids(tree), leaves_per_branch(tree)
    weights = vocabulary.weights[ids]
    lines = {
        "descriptor": f"{vocabulary.descriptor} ({describe(tree.centres)})",
        "words": str(len(ids)),
        "shape": "flat" if len(tree.level_ends) == 1 else f"{tree.branches} branches, {len(tree.level_ends)} levels",
        "leaves per level": ", ".join(map(str, leaves_per_level(tree))),
        "balance": f"{branches.min()} to {branches.max()} leaves under each first-level branch",
        "weights": f"{weights.min():.3g} to {weights.max():.3g}, median {np.median(weights):.3g}",
        "unused words": f"{(weights == 0).sum()} with weight 0, {vocabulary.size - len(ids)} ids without a leaf",
        "fingerprint": vocabulary.fingerprint,
    }
    lines |= {f"origin {_text(name)}": _text(value) for name, value in vocabulary.origin.items()}
    return lines | ({"usage on the source": _text(asdict(measured))} if measured else {})


def _text(value: Any) -> str:
    """The origin comes from a file, so control characters are escaped."""
    if isinstance(value, dict):
        return ", ".join(f"{_text(name).replace('_', ' ')} {_plain(item)}" for name, item in value.items())
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return "; ".join(map(_text, value))
    return _plain(value)


def _plain(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
