"""Fit the decision model, and score it with each site left out in turn.

python -m tools.fit_decision SEQUENCES PHOTOGRAPHS [--sift VOCABULARY] [--skip NAME]... [--keep] [--out FILE]

It replays the real sequences, their altered forms and the rendered worlds with the shipped model, and fits a new one
to their candidates. Each member of the model does without some sites. Each site is then replayed with only the members
that never saw it. Those replays give the table, and calibrate the stated probabilities. A skipped sequence is scored
but never fitted. `--keep` only scores and calibrates the shipped members; skip what their fit skipped.
"""

import argparse
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression

from loopclosure import Vocabulary
from loopclosure.decision.model import SHIPPED, DecisionModel
from loopclosure.sources.images import is_image
from loopclosure.truth import Label
from tools.decision.examples import NAMES, Candidates, Examples
from tools.decision.fitting import committee, fit_member, members_of, sites_left_out
from tools.decision.runs import Replay, Run, real, real_runs, rendered_runs, site_of
from tools.decision.tables import print_header, print_row, sequences_in


def checks_of(replay: Replay, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each candidate that the camera had left: its (query, match) ids, its label, and some of its checks."""
    found = [(result.id, each) for result in replay.results for each in result.candidates if each.reason != "recent"]
    values = [{check.stage: check.value for check in each.checks} for _, each in found]
    ids = np.array([(id, each.match_id) for id, each in found], int).reshape(-1, 2)
    rows = np.array([[row.get(name, np.nan) for name in names] for row in values]).reshape(-1, len(names))
    return ids, np.array([replay.label(*pair) for pair in ids], int), rows


def examples_of(run: Run) -> Examples:
    replay = run.replay()
    ids, labels, rows = checks_of(replay, [*NAMES, "change of view"])
    steps, kept = np.ones(len(replay.order)), labels != Label.RECENT
    steps[ids[:, 0]] = rows[:, -1]
    pairs, labels = ids[kept], labels[kept]
    is_wanted = (labels == Label.RIGHT) & replay.truth.loop[replay.order[pairs[:, 0]]]
    is_alone = pairs[:, 0] >= run.mapped * len(replay.order)
    return Examples.of(
        run.site, "," in run.name, Candidates(pairs, rows[kept, :-1], labels, is_alone, is_wanted), steps
    )


def examples_from(sequence: Path | None, photographs: list[Path], sift: Path | None) -> list[Examples]:
    cv2.setNumThreads(1)
    vocabulary = sift and Vocabulary.load(sift)
    found = list(map(examples_of, real_runs(sequence, photographs, vocabulary) if sequence else rendered_runs()))
    real.cache_clear()
    return found


def replayed_with(model: DecisionModel, sequences: list[Path]) -> list[Replay]:
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.npz"))
        return [Run.of(sequence).replay(path) for sequence in sequences]


def calibration_of(replays: Sequence[Replay]) -> np.ndarray:
    rows, is_right = _scored(replays)
    regression = LogisticRegression().fit(rows, is_right)
    return np.concatenate([regression.intercept_, regression.coef_[0]])


def _scored(replays: Sequence[Replay]) -> tuple[np.ndarray, np.ndarray]:
    names = ["log-likelihood ratio", "support", "evidence", "structure ridge", "strength"]
    found = [checks_of(replay, names) for replay in replays]
    labels, rows = (np.concatenate([each[part] for each in found]) for part in (1, 2))
    kept = (labels == Label.RIGHT) | (labels == Label.FALSE)
    return np.column_stack([np.nan_to_num(rows[:, :-1]), rows[:, -1] > 0])[kept], labels[kept] == Label.RIGHT


def print_bands(by_site: dict[str, list[Replay]]) -> None:
    """The calibration, too, is fitted without the site that it is tried on."""
    stated, observed = [], []
    for site, replays in by_site.items():
        offset, *weights = calibration_of([each for other in by_site if other != site for each in by_site[other]])
        rows, is_right = _scored(replays)
        stated.append(1 / (1 + np.exp(-offset - rows @ weights)))
        observed.append(is_right)
    stated, observed = np.concatenate(stated), np.concatenate(observed)
    print_header("probability, %", ["candidates", "stated", "right"])
    for band in np.unique(bands := np.minimum(stated * 10, 9).astype(int)):
        shares = (f"{100 * values[bands == band].mean():.1f}" for values in (stated, observed))
        print_row(f"{10 * band} to {10 * band + 10}", (bands == band).sum(), *shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--sift", type=Path, help="a SIFT vocabulary, to fit its matches too")
    parser.add_argument("--skip", action="append", default=[], metavar="NAME")
    parser.add_argument("--keep", action="store_true")
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    everything = sequences_in(arguments.sequences)
    fitted = [sequence for sequence in everything if sequence.name not in arguments.skip]
    photographs = sorted(filter(is_image, arguments.photographs.rglob("*")))
    with ProcessPoolExecutor() as pool:
        unseen = sites_left_out(list(dict.fromkeys(map(site_of, fitted))))
        if arguments.keep:
            members = members_of(DecisionModel.load())
        else:
            tasks = [pool.submit(examples_from, each, photographs, arguments.sift) for each in [None, *fitted]]
            examples = [each for task in tasks for each in task.result()]
            seen = ([each for each in examples if each.site not in sites] for sites in unseen)
            members = list(pool.map(fit_member, seen, range(len(unseen))))
        scored = {}
        for site, sequences in groupby(everything, site_of):
            strangers = [member for member, sites in zip(members, unseen, strict=True) if site in sites] or members
            scored[site] = pool.submit(replayed_with, committee(strangers), list(sequences))
        by_site = {site: task.result() for site, task in scored.items()}
    print_header("left out", ["recall", "false", "recent", "median delay"])
    for sequence, replay in zip(everything, (each for replays in by_site.values() for each in replays), strict=True):
        print_row(
            sequence.name, f"{replay.recall:.0f}", replay.count(Label.FALSE), replay.count(Label.RECENT), replay.delay
        )
    by_site = {site: by_site[site] for site in dict.fromkeys(map(site_of, fitted))}
    print_bands(by_site)
    calibration = calibration_of([each for replays in by_site.values() for each in replays])
    committee(members)._replace(calibration=calibration).save(arguments.out)


if __name__ == "__main__":
    main()
