"""What each stage adds: recall at 100% precision when the pipeline stops after it.

python -m tools.ablation SEQUENCES

Each stage proposes one match and one score per frame, and gets the best threshold for each sequence. The truth
tells it which frames are recent. The last three columns are mean recalls: with no threshold, with a single one for all
sequences, and with one that must also refuse the renderer's poster and warehouse.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from loopclosure import Config, Vocabulary, synthetic
from loopclosure.encoding import tf_idf
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import GroundTruth, from_labels, load_truth
from loopclosure.evaluation.scoring import score
from loopclosure.features.extraction import extractor_for
from loopclosure.retrieval.index import Bag, InvertedFile
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.sequence import Evidence
from loopclosure.retrieval.timeline import NONE, Timeline
from loopclosure.retrieval.voting import signature_weights
from loopclosure.truth import Label
from loopclosure.verification.comparison import measure
from loopclosure.verification.matching import MAX_DISTANCE, match_along_roll
from loopclosure.verification.view import IndexedFeatures
from tools.score_sequences import frames_of, print_header, print_row, sequences_in

Proposals = dict[str, list[tuple[int, int, float]]]


def retrieval_scores(views: list[IndexedFeatures], vocabulary: Vocabulary) -> dict[str, np.ndarray]:
    """For each way of scoring, the matrix [query, earlier frame]."""
    bags = [Bag.of(view.features, view.codes, vocabulary.words(view.features.descriptors)) for view in views]
    vectors = normalize(sparse.vstack([sparse.csr_matrix(tf_idf(bag.words, vocabulary.weights)) for bag in bags]))
    matrices = {"plain TF-IDF": np.tril((vectors @ vectors.T).toarray(), -1)}
    full = signature_weights()
    ways = {"+ signatures": full._replace(cells=np.ones_like(full.cells)), "+ pyramid of words": full}
    for name, weights in ways.items():
        index, matrices[name] = InvertedFile(vocabulary, True, weights), np.empty((len(bags),) * 2, np.float32)
        for frame, bag in enumerate(bags):
            matrices[name][frame] = index.similarities(bag, len(bags))
            index.add(frame, bag.to_bytes())
    return matrices


def verification_scores(query: IndexedFeatures, match: IndexedFeatures) -> dict[str, float]:
    agreement = measure(query, match)
    matches = match_along_roll(query.codes, query.geometry, match.codes, match.geometry, True, MAX_DISTANCE)[0]
    return {
        "+ one-to-one matches": len(matches),
        "+ local filter": agreement.matches,
        "+ RANSAC": len(agreement.pairs),
        "+ pyramid of inliers": agreement.score,
        "+ copy check": 0 if agreement.is_doubtful else agreement.score,
    }


def propose(images: Iterable[np.ndarray], truth: GroundTruth) -> Proposals:
    views = [IndexedFeatures(features) for features in map(extractor_for("orb", Config().features), images)]
    matrices = retrieval_scores(views, Vocabulary.default())
    proposals: Proposals = defaultdict(list)
    timeline, evidence = Timeline(), Evidence()
    for query in range(1, len(views)):
        timeline.add(query - 1, query - 2, False, 0.0)
        is_recent = truth.label(np.full(query, query), np.arange(query)) == Label.RECENT
        for name, matrix in matrices.items():
            row = np.where(is_recent, 0, matrix[query, :query])
            proposals[name].append((query, int(row.argmax()), row.max()))
        similarities = matrices["+ pyramid of words"][query, :query].copy()
        ranking = Ranking(timeline, similarities, NONE, np.flatnonzero(is_recent).tolist(), None)
        evidence = ranking.evidence(evidence)
        if not len(evidence.slots):
            continue
        proposals["+ sequence evidence"].append((query, evidence.slots[0], evidence.values[0]))
        candidates = sorted({int(evidence.slots[0]), ranking.best_unvisited()} - {NONE})
        verified = [verification_scores(views[query], views[match]) for match in candidates]
        for name in verified[0]:
            best = int(np.argmax([each[name] for each in verified]))
            proposals[name].append((query, candidates[best], verified[best][name]))
    return proposals


def above(proposed: list[tuple[int, int, float]], bar: float) -> Detections:
    queries, matches, scores = map(np.array, zip(*proposed, strict=True))
    return Detections(queries, matches, scores, scores > bar)


def highest_false(cases: list[tuple[Proposals, GroundTruth]], stage: str) -> float:
    found = ((above(proposals[stage], 0), truth) for proposals, truth in cases)
    return max(each.score[truth.label(each.query, each.match) == Label.FALSE].max(initial=0) for each, truth in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    sequences = sequences_in(parser.parse_args().sequences)
    truths = [load_truth(sequence / "truth.npz") for sequence in sequences]
    real = [
        (propose(dict(frames_of(path)).values(), truth), truth) for path, truth in zip(sequences, truths, strict=True)
    ]
    walks = [(walk.images(), from_labels(walk.truth())) for walk in (synthetic.poster_rooms(), synthetic.warehouse())]
    copies = [(propose(images, truth), truth) for images, truth in walks]
    print_header("stage", [*(path.name for path in sequences), "first choice", "one threshold", "with copies"])
    for stage in real[0][0]:
        bars = -1, highest_false(real, stage), highest_false(real + copies, stage)
        tuned = [score(above(proposals[stage], 0), truth).best_recall for proposals, truth in real]
        shared = [np.mean([score(above(each[stage], bar), truth).recall for each, truth in real]) for bar in bars]
        print_row(stage, *(f"{recall:.0f}" for recall in tuned + shared))


if __name__ == "__main__":
    main()
