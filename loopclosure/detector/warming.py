"""Loading or compiling every kernel up front, so that no keyframe waits for one."""

import numpy as np

from loopclosure.config.recognition import FeatureConfig, RecognitionConfig
from loopclosure.decision.model import MEASUREMENTS, DecisionModel
from loopclosure.features import Features
from loopclosure.features.orb import extract_orb
from loopclosure.features.structure import structure_of, structure_tokens
from loopclosure.features.tokens import STRUCTURE
from loopclosure.history import Description, History
from loopclosure.history.change import change_of_view
from loopclosure.jit import announcing_compilation
from loopclosure.retrieval.index import WordBag
from loopclosure.retrieval.retrievers import Retrievers
from loopclosure.retrieval.search import Scope, Search, Trail
from loopclosure.retrieval.timeline import walk
from loopclosure.verification.alignment import guided_pairs
from loopclosure.verification.comparison import measure
from loopclosure.verification.view import IndexedFeatures
from loopclosure.vocabulary import Vocabulary

_warm: set[bool] = set()  # Binary and float descriptors have kernels of their own.


def warm_up(vocabulary: Vocabulary) -> None:
    if vocabulary.is_binary in _warm:
        return
    with announcing_compilation():
        noise = np.random.default_rng(0).integers(0, 256, (96, 96), np.uint8)
        found = extract_orb(noise, FeatureConfig(count=100))
        view = IndexedFeatures(found)
        measure(
            view, IndexedFeatures(Features(found.points + 8, found.descriptors, (96, 96), found.angles, found.scales))
        )
        kind = np.uint8 if vocabulary.is_binary else np.float32
        words = vocabulary.words(np.zeros((len(found), vocabulary.descriptor_length), kind))
        tokens = {STRUCTURE: structure_tokens(structure_of(noise)[0].ravel())}
        description = Description(view, WordBag.of(found, view.codes, words), tokens)
        scene = History().advanced(description)[1]
        guided_pairs(view, view, (0.0, 0.0))
        change_of_view(view, view.outside(None), view)

        retrievers = Retrievers(vocabulary, RecognitionConfig())
        retrievers.add(0, None, scene.record)
        Search(retrievers, scene.appearance, Scope([0]), Trail())
        walk(retrievers.timeline.links, 0, 1)
        retrievers.timeline.join(0, 0)
        retrievers.remove(0, scene.record)
        DecisionModel.load().ratios([0.0] * len(MEASUREMENTS))
    _warm.add(vocabulary.is_binary)
