"""The runs that the decision model learns from: real sequences, their altered forms, and rendered worlds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from loopclosure import Config, Features, Loop, LoopDetector, Result, Vocabulary, synthetic
from loopclosure.sources.images import list_images, read_image
from loopclosure.truth import Label, Truth
from tools.decision import alterations
from tools.decision.alterations import Alteration

_LONGEST_ALTERED = 400  # Frames. Longer sequences are thinned, so that no site takes most of the time.
_SIGN_FRAMES = 8


@dataclass(frozen=True)
class Run:
    """Frames `order` of a recording, each altered. From `mapped` on they are single queries, and not added."""

    site: str
    name: str
    load: Callable[[], tuple[list[np.ndarray], Truth]]
    order: Callable[[Truth], Sequence[int]] = lambda truth: range(len(truth.loop))
    alter: Alteration = alterations.unchanged
    mapped: float = 1.0
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, sequence: Path) -> "Run":
        return cls(site_of(sequence), sequence.name, partial(real, sequence))

    def replay(self, model: Path | None = None) -> "Replay":
        (images, truth), options = self.load(), dict(self.options)
        config = Config.load(options.pop("config", None)).updated(recognition={"model": model and str(model)})
        order = np.array(self.order(truth))
        with LoopDetector(config=config, **options) as detector:
            results = [
                (detector.add if id < self.mapped * len(order) else detector.query)(
                    self.alter(frame, images[frame]), id
                )
                for id, frame in enumerate(order.tolist())
            ]
            return Replay(order, truth, results, detector.flush())


@dataclass(frozen=True)
class Replay:
    """Ids are positions in `order`."""

    order: np.ndarray
    truth: Truth
    results: list[Result]
    flushed: Sequence[Loop]

    @property
    def loops(self) -> list[Loop]:
        return [*(loop for result in self.results for loop in result.loops), *self.flushed]

    @property
    def recall(self) -> float:
        """The percentage of loop frames that have a right loop. A keyframe has one loop at most."""
        found = {
            self.order[loop.query_id] for loop in self.loops if self.label(loop.query_id, loop.match_id) == Label.RIGHT
        }
        return 100 * self.truth.loop[list(found)].sum() / max(self.truth.loop[np.unique(self.order)].sum(), 1)

    @property
    def delay(self) -> float:
        """The median of the keyframes by which a loop is reported late."""
        delays = [result.id - loop.query_id for result in self.results for loop in result.loops]
        return float(np.median(delays + [len(self.order) - loop.query_id for loop in self.flushed] or [0]))

    def count(self, label: Label) -> int:
        return sum(self.label(loop.query_id, loop.match_id) == label for loop in self.loops)

    def label(self, query_id: int, match_id: int) -> Label:
        earlier, later = sorted(self.order[[query_id, match_id]])
        return Label.RECENT if earlier == later else Label(self.truth.label[later, earlier])


@cache
def real(sequence: Path) -> tuple[list[np.ndarray], Truth]:
    return [read_image(path) for path in list_images(sequence / "images")], truth_of(sequence)


def truth_of(sequence: Path) -> Truth:
    with np.load(sequence / "truth.npz") as arrays:
        return Truth(arrays["loop"], arrays["label"])


def rendered(
    world: Callable[..., synthetic.Walk], night_from: float = 1.0, **options: Any
) -> tuple[list[np.ndarray], Truth]:
    walk = world(**options)
    return [walk.image(i) if i < night_from * len(walk) else walk.night(i) for i in range(len(walk))], walk.truth()


def seen_again(load: Callable[[], tuple[list[np.ndarray], Truth]], frames: range) -> tuple[list[np.ndarray], Truth]:
    """Some frames, and then the same ones: by turns as they were, compressed, moved a little, and darker."""
    (images, truth), count = load(), len(frames)
    changes = alterations.unchanged, alterations.compressed, alterations.moved, alterations.darkened
    again = [changes[index % len(changes)](frame, images[frame]) for index, frame in enumerate(frames)]
    earlier, later = np.minimum.outer(frames, frames), np.maximum.outer(frames, frames)
    label = np.tile(np.where(truth.label[later, earlier] == Label.FALSE, Label.FALSE, Label.UNSCORED), (2, 2))
    label[count + np.arange(count), np.arange(count)] = Label.RIGHT
    return [images[frame] for frame in frames] + again, Truth(np.arange(2 * count) >= count, label)


def repeats(run: Run) -> Iterator[Run]:
    """A robot at its dock sees almost the same picture, and maps may be tiny or have few features."""
    length = len(run.load()[0])
    for count, stride, features in ((1, 1, 1000), (2, 9, 200), (4, 3, 1000), (9, 2, 100), (30, 1, 1000), (20, 4, 300)):
        load = partial(seen_again, run.load, range(min(3 * stride, length // 4), length, stride)[:count])
        options = {"config": {"features": {"count": features}}}
        yield Run(run.site, f"{run.name}, {count} seen again", load, mapped=0.5, options=options)
    yield replace(run, name=f"{run.name}, seen again", load=partial(seen_again, run.load, range(40)))


def site_of(sequence: Path) -> str:
    """Sequences whose names start with one word were recorded at one site."""
    return sequence.name.split("_")[0]


def opencv_orb(image: np.ndarray) -> Features:
    return Features(*cv2.ORB_create(1000).detectAndCompute(image, None), image.shape[::-1])


def mutual_nearest(query: Features, stored: Features) -> list[tuple[int, int]]:
    found = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(query.descriptors, stored.descriptors)
    return [(match.queryIdx, match.trainIdx) for match in found]


def thinned(truth: Truth, least: int = 1, most_frames: int = _LONGEST_ALTERED) -> range:
    return range(0, len(truth.loop), max(least, -(-len(truth.loop) // most_frames)))


def backwards(truth: Truth) -> list[int]:
    """The way back from where the first loop begins."""
    frames, turn = thinned(truth), truth.loop.argmax()
    return [frame for frame in frames if frame < turn] + [frame for frame in frames[::-1] if frame >= turn]


def late(truth: Truth) -> range:
    """The start is not mapped, so the way back begins among look-alikes alone."""
    return range(truth.loop.argmax() // 3, len(truth.loop))


def relit_from(first: int) -> Alteration:
    return lambda position, image: image if position < first else alterations.relit(position, image)


def real_runs(sequence: Path, photographs: Sequence[Path], sift: Vocabulary | None) -> Iterator[Run]:
    plain = Run.of(sequence)
    rng = np.random.default_rng(list(sequence.name.encode()))

    def photograph() -> np.ndarray:
        return read_image(photographs[rng.integers(len(photographs))])

    def signs(moving: bool = True) -> Alteration:
        frames = thinned(real(sequence)[1])
        starts = frames[2 :: 2 * _SIGN_FRAMES + 2]
        pictures = [photograph() for _ in starts[::2]]
        passages = [range(start, start + _SIGN_FRAMES * frames.step) for start in starts]
        return alterations.with_signs(
            pictures, list(zip(passages, rng.permutation(len(starts)) // 2, strict=True)), rng, moving
        )

    def altered(form: str, **changes: Any) -> Run:
        return replace(plain, **{"name": f"{sequence.name}, {form}", "order": thinned} | changes)

    few = partial(thinned, most_frames=_LONGEST_ALTERED // 2)
    yield plain
    yield from repeats(plain)
    yield replace(plain, name=f"{sequence.name}, compressed", alter=alterations.compressed)
    yield replace(plain, name=f"{sequence.name}, shifted", alter=alterations.shifted)
    yield altered("mirrored and backwards", alter=alterations.mirrored, order=backwards)
    yield altered("dark and thinned", alter=alterations.darkened, order=partial(few, least=2))
    yield altered("sparse", order=lambda truth: range(1, len(truth.loop), max(3, len(truth.loop) // 150)))
    yield altered("sparser", order=lambda truth: range(2, len(truth.loop), max(4, len(truth.loop) // 100)))
    yield altered("relit", order=few, alter=relit_from(real(sequence)[1].loop.argmax()))
    yield altered("with a traveller", alter=alterations.with_traveller(photograph(), rng))
    yield altered("with signs", alter=signs())
    yield altered("with stickers", alter=signs(moving=False), order=lambda truth: thinned(truth)[:120])
    yield altered("single queries", alter=alterations.compressed, mapped=0.3)
    yield altered("single queries with signs", alter=signs(), mapped=0.5)
    yield altered("OpenCV's ORB", order=few, options={"extractor": opencv_orb})
    if len(real(sequence)[0]) <= _LONGEST_ALTERED * 0.6:  # Short sequences are cheap, and mostly indoors.
        yield altered("with another traveller", alter=alterations.with_traveller(photograph(), rng))
        yield altered("with dots", alter=alterations.with_dots(rng))
        yield altered("late and shifted", alter=alterations.shifted, order=late)
        yield altered("more single queries with signs", alter=signs(), mapped=0.3)
    if len(real(sequence)[0]) <= _LONGEST_ALTERED // 4:  # Bare rooms, where a sign has most of the features.
        for turn in range(6):
            yield altered(f"single queries with other signs {turn}", alter=signs(), mapped=0.25 + turn / 20)
    if len(real(sequence)[0]) <= _LONGEST_ALTERED // 2:
        yield altered("OpenCV's matcher", order=partial(few, least=2), options={"matcher": mutual_nearest})
        if sift is not None:
            yield altered("SIFT", order=partial(few, least=2), options={"vocabulary": sift})


def rendered_runs() -> Iterator[Run]:
    worlds = [
        *(
            ("warehouse", synthetic.warehouse, {"seed": seed, "step": step})
            for seed, step in enumerate((0.6, 0.3, 0.45, 0.5, 0.6, 0.55, 0.7, 0.4), 10)
        ),
        *(("poster", synthetic.poster_rooms, {"seed": seed}) for seed in range(10, 13)),
        ("rooms", synthetic.two_laps, {"seed": 10}),
        ("rooms", synthetic.two_laps, {"seed": 11, "night_from": 0.5}),
        ("rooms", synthetic.one_way, {"seed": 12}),
    ]
    for site, world, options in worlds:
        run = Run(site, f"{site} {options['seed']}", cache(partial(rendered, world, **options)))
        yield run
        yield replace(run, name=f"{run.name}, single queries", mapped=0.4)
        if world in (synthetic.poster_rooms, synthetic.one_way):
            yield replace(run, name=f"{run.name}, relit", alter=relit_from(50))
        if options["seed"] == 10:
            yield from repeats(run)
            yield replace(run, name=f"{run.name}, OpenCV's ORB", options={"extractor": opencv_orb})
