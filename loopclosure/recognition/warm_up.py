"""Loading or compiling every kernel up front, so that no keyframe waits for one."""

import numpy as np

from loopclosure.config.recognition import FeatureConfig
from loopclosure.features import Features
from loopclosure.features.orb import extract_orb
from loopclosure.jit import announcing_compilation
from loopclosure.retrieval.index import Bag, InvertedFile
from loopclosure.retrieval.ranking import Ranking
from loopclosure.retrieval.sequence import Evidence
from loopclosure.retrieval.timeline import Timeline
from loopclosure.retrieval.voting import plain_weights
from loopclosure.verification.comparison import measure, middle_solidity
from loopclosure.verification.view import IndexedFeatures
from loopclosure.vocabulary import Vocabulary


def warm_up(vocabulary: Vocabulary) -> None:
    with announcing_compilation():
        noise = np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)
        found = extract_orb(noise, FeatureConfig(count=100))
        shifted = IndexedFeatures(
            Features(found.points + 8, found.descriptors, found.image_size, found.angles, found.scales)
        )
        view = IndexedFeatures(found)
        middle_solidity(view, [measure(view, shifted).pairs, np.zeros((1, 2), np.int32)])
        view.is_blank()

        kind = np.uint8 if vocabulary.is_binary else np.float32
        words = vocabulary.words(np.zeros((len(found), vocabulary.descriptor_length), kind))
        bag, timeline = Bag.of(found, view.codes, words), Timeline()
        index = InvertedFile(vocabulary, True, plain_weights())
        slot = timeline.add(0, None, False, 0.0)
        index.add(slot, bag.to_bytes())
        ranking = Ranking(timeline, index.similarities(bag, 1), slot, (), None)
        ranking.evidence(Evidence())
        ranking.around(slot, 1, 1)
        index.remove(slot, bag.to_bytes())
