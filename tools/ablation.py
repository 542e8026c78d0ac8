"""What each stage adds: recall at 100% precision when the pipeline stops after it.

python -m tools.ablation SEQUENCES

Each stage proposes one match and one score per frame, and gets the best threshold for each sequence. The truth
tells it which frames are recent. The last column is the mean recall with a single threshold for all sequences.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from loopclosure import Config, Vocabulary
from loopclosure.encoding import tf_idf
from loopclosure.evaluation.detections import Detections
from loopclosure.evaluation.ground_truth import load_truth
from loopclosure.evaluation.scoring import score
from loopclosure.features.extraction import extractor_for
from loopclosure.retrieval.index import Bag, InvertedFile
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.sequence import Evidence
from loopclosure.retrieval.timeline import NONE, Timeline
from loopclosure.retrieval.voting import signature_weights
from loopclosure.truth import Label
from loopclosure.verification.comparison import measure
from loopclosure.verification.matching import match_along_roll
from loopclosure.verification.view import View
from tools.score_sequences import frames_of, print_header, print_row, sequences_in

Proposals = dict[str, list[tuple[int, int, float]]]


def retrieval_scores(views: list[View], vocabulary: Vocabulary) -> dict[str, np.ndarray]:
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


def verification_scores(query: View, match: View) -> dict[str, float]:
    agreement = measure(query, match)
    matches = match_along_roll(query.codes, query.geometry, match.codes, match.geometry, True)[0]
    return {
        "+ one-to-one matches": len(matches),
        "+ local filter": agreement.matches,
        "+ RANSAC": len(agreement.pairs),
        "+ pyramid of inliers": agreement.score,
    }


def propose(sequence: Path, vocabulary: Vocabulary) -> Proposals:
    extract, truth = extractor_for("orb", Config().features), load_truth(sequence / "truth.npz")
    views = [View(extract(image)) for _, image in frames_of(sequence)]
    matrices = retrieval_scores(views, vocabulary)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    sequences = sequences_in(parser.parse_args().sequences)
    proposals = [propose(sequence, Vocabulary.default()) for sequence in sequences]
    truths = [load_truth(sequence / "truth.npz") for sequence in sequences]
    print_header("stage", [*sequences, Path("one threshold")])
    for stage in proposals[0]:
        found = [Detections(*zip(*each[stage], strict=True), accepted=[True] * len(each[stage])) for each in proposals]
        pairs = list(zip(found, truths, strict=True))
        bar = max(
            each.score[truth.label(each.query, each.match) == Label.FALSE].max(initial=0) for each, truth in pairs
        )
        shared = [
            score(Detections(each.query, each.match, each.score, each.score > bar), truth) for each, truth in pairs
        ]
        tuned = (f"{score(*pair).best_recall:.0f}" for pair in pairs)
        print_row(stage, *tuned, f"{np.mean([each.recall for each in shared]):.0f}")


if __name__ == "__main__":
    main()
