"""Large maps: queries, reopening, memory, and real sequences buried among distractors."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from loopclosure import Features, LoopDetector, Vocabulary
from loopclosure.features.tokens import STRUCTURE
from loopclosure.history import describe
from loopclosure.retrieval.index import InvertedFile
from loopclosure.retrieval.tokens import TokenIndex
from loopclosure.retrieval.voting import signature_weights
from loopclosure.truth import Label
from tools.benchmarks.distractors import distractors
from tools.benchmarks.maps import write_laps
from tools.benchmarks.yardstick import Inputs, Rows, in_fresh_process, orb_seconds, resident
from tools.decision.runs import Replay, Run, real
from tools.decision.tables import sequences_in

_LARGE, _MILLION = 100_000, 1_000_000


def mean_seconds(call: Callable[..., object], frames: list[np.ndarray] | list[Features]) -> float:
    start = time.thread_time()
    for frame in frames:
        call(frame)
    return (time.thread_time() - start) / len(frames)


def whole_call(call: Callable[..., object], frames: list[np.ndarray]) -> tuple[str, str, str]:
    cost = mean_seconds(call, frames) / orb_seconds(frames)
    return f"whole `{call.__name__}` at {_LARGE:,} keyframes", f"{cost:.2f} ORB", "2"


def reopen(path: Path) -> tuple[float, int]:
    LoopDetector()
    before, start = resident(), time.process_time()
    with LoopDetector(map=path, read_only=True):
        return time.process_time() - start, resident() - before


def rows(inputs: Inputs) -> Rows:
    frames, filler = inputs.frames()[::2], distractors(inputs.photographs)
    with tempfile.TemporaryDirectory() as folder:
        seconds = []
        for size in (2_000, 20_000):
            write_laps(path := Path(folder, f"{size}.db"), filler, size)
            with LoopDetector(map=path, read_only=True) as detector:
                seconds.append(mean_seconds(detector.query, [detector.extract(frame) for frame in frames]))
            path.unlink()
        result = f"{seconds[1] * 1e3:.2f} ms, {seconds[1] / seconds[0]:.2f} times that at 2,000"
        yield "`query` of ready `Features` at 20,000 keyframes", result, "2 times"

        write_laps(path := Path(folder, "large.db"), filler, _LARGE)
        in_fresh_process(reopen, path)  # Brings the file into the page cache.
        opening, grown = in_fresh_process(reopen, path)
        yield "reopening 100,000 keyframes", f"{opening / orb_seconds(frames):.0f} ORB, {opening:.1f} s", "400"
        sizes = f"{grown / _LARGE / 1e3:.1f} kB, and {path.stat().st_size / _LARGE / 1e3:.0f} kB on disk"
        yield "memory per keyframe, with a map file", sizes, "17 kB"
        with LoopDetector(map=path, read_only=True) as detector:
            yield whole_call(detector.query, frames)
            yield whole_call(detector.localize, frames)
        with LoopDetector(map=path, config={"map": {"optimise_on_close": False}}) as detector:
            yield whole_call(detector.add, frames)
            for id in range(len(frames)):
                detector.remove(id)
        yield from buried(inputs, path)


def token_rows(inputs: Inputs) -> Rows:
    """Ready `Features` have no tokens. The two detectors take the frames by turns."""
    frames, seconds = inputs.frames()[::2], np.zeros(3)
    with tempfile.TemporaryDirectory() as folder:
        write_laps(path := Path(folder, "map.db"), distractors(inputs.photographs), 2_000)
        with LoopDetector(map=path, read_only=True) as whole, LoopDetector(map=path, read_only=True) as bare:
            calls = whole.localize, lambda frame: bare.localize(bare.extract(frame))
            for start in range(0, len(frames), 10):
                batch = frames[start : start + 10]
                seconds += *(mean_seconds(call, batch) for call in calls), orb_seconds(batch)
    index = TokenIndex(STRUCTURE)
    index.reserve(1)
    size = sum(array[:1].nbytes for array in vars(index).values() if isinstance(array, np.ndarray))
    result = f"{(seconds[0] - seconds[1]) / seconds[2]:.2f} ORB and {size / 1e3:.1f} kB"
    yield "what the tokens add to a keyframe, among 2,000", result, "0.15 and 3 kB"


def among_distractors(sequence: Path, path: Path) -> tuple[float, int]:
    """The recall and false loops of a new session, which is then removed. A loop with a distractor is false."""
    images, truth = real(sequence)
    with LoopDetector(map=path, config={"map": {"optimise_on_close": False}}) as detector:
        loops = [*(loop for image in images for loop in detector.add(image).loops), *detector.flush()]
        for position in range(len(images)):
            detector.remove(position)
    own = Replay(np.arange(len(images)), truth, [], [loop for loop in loops if loop.match_session == detector.session])
    return own.recall, own.count(Label.FALSE) + len(loops) - len(own.loops)


def buried(inputs: Inputs, path: Path) -> Rows:
    for sequence in sequences_in(inputs.sequences):
        result = "recall {:.1f}, {} false".format(*among_distractors(sequence, path))
        yield f"{sequence.name} among the distractors", result, f"{Run.of(sequence).replay().recall - 2:.1f}, none"
        real.cache_clear()


def million(inputs: Inputs) -> Rows:
    """The index alone, filled one keyframe at a time as `add` fills it."""
    vocabulary, frames = Vocabulary.default(), inputs.frames()[::4]
    prepare = LoopDetector(config={"features": {"count": 500}}).prepare
    queries, filler = [prepare(frame).descriptions[0].bag for frame in frames], distractors(inputs.photographs, 500)
    index, before, slowest = InvertedFile(vocabulary, True, signature_weights()), resident(), 0.0
    for slot, observation in enumerate(islice(filler, _MILLION)):
        bag, start = describe(replace(observation, attachments={}), vocabulary)[0].bag.to_bytes(), time.thread_time()
        index.add(slot, bag)
        slowest = max(slowest, time.thread_time() - start) if slot else 0.0
    start = time.thread_time()
    for query in queries:
        index.similarities(query, _MILLION)
    seconds, orb = (time.thread_time() - start) / len(queries), orb_seconds(frames)
    result = f"{seconds / orb:.1f} ORB, in {(resident() - before) / 1e9:.1f} GB"
    yield "index query at 1,000,000 keyframes of 500 features", result, "8, in 10 GB"
    yield "slowest insertion on the way there", f"{slowest / orb:.1f} ORB", ""
