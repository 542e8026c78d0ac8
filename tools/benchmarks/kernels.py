"""Word look-up and brute-force matching, each right after an extraction, so that the caches are as in use."""

import time
from collections import Counter
from functools import partial

import cv2
import faiss

from loopclosure import Config
from loopclosure.features.extraction import extractor_for
from loopclosure.verification.matching import match_views
from loopclosure.verification.view import IndexedFeatures
from tools.benchmarks.vocabulary import full_tree
from tools.benchmarks.yardstick import Inputs, Rows, orb_seconds


def rows(inputs: Inputs) -> Rows:
    faiss.omp_set_num_threads(1)
    extract, million = extractor_for("orb", Config().features), full_tree(6)
    frames, spent = inputs.frames()[:201], Counter[str]()
    previous = IndexedFeatures(extract(frames[0]))
    match_views(previous, previous)
    million.words(previous.features.descriptors)
    for frame in frames[1:]:
        spent["orb"] += orb_seconds([frame])
        view = IndexedFeatures(extract(frame))
        ours, theirs = view.features.descriptors, previous.features.descriptors
        works = {
            "words": partial(million.words, ours),
            "ours": partial(match_views, view, previous),
            "faiss": partial(faiss.knn_hamming, ours, theirs, 2),
            "opencv": partial(cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch, ours, theirs, 2),
        }
        for name, work in works.items():
            start = time.thread_time()
            work()
            spent[name] += time.thread_time() - start
        previous = view
    yield "1,000 descriptors to words, a million words", f"{spent['words'] / spent['orb']:.3f} ORB", "0.04"
    against = (
        f"{spent['faiss'] / spent['ours']:.1f} times as fast as faiss, {spent['opencv'] / spent['ours']:.0f} as OpenCV"
    )
    yield "matching 1,000 x 1,000, two nearest", against, "3 times faiss"
