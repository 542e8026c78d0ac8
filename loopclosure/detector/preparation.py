"""From a caller's frame to an observation. Nothing here has state, so any thread may do it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from loopclosure.camera import Camera, Equirectangular, Rig
from loopclosure.config import Config
from loopclosure.detector.seams import Extractor, checked_descriptor, checked_extractor
from loopclosure.errors import InputError, MapError
from loopclosure.features import Features
from loopclosure.features.extraction import extractor_for
from loopclosure.features.image import checked_mask, to_grey, unmasked
from loopclosure.features.tokens import LEARNED, STRUCTURE, pack_learned, pack_structure
from loopclosure.history import Description, describe
from loopclosure.map.attachments import DESCRIPTOR, NETWORK, SCENE
from loopclosure.places import Labeller
from loopclosure.store import MapStore, Observation, Ranges, View
from loopclosure.store.codec import checksum
from loopclosure.verification.pose import ranging
from loopclosure.verification.pose.landmarks import checked_landmarks, from_landmarks
from loopclosure.vocabulary import Vocabulary

MAX_CAMERAS = 16
_MILLIMETRE = 0.001
_DIGEST_ROWS = 32


@dataclass(frozen=True, eq=False)
class Prepared(Observation):
    """An observation with its words and tokens, which hold for one vocabulary."""

    descriptions: Sequence[Description] = ()
    vocabulary: Vocabulary | None = None


class Preparer:
    def __init__(self, vocabulary: Vocabulary, config: Config, rig: Rig | None, extractor: Extractor | None) -> None:
        self._vocabulary, self._config, self._rig = vocabulary, config, rig
        self.extract = (
            extractor_for(vocabulary.descriptor, config.features) if extractor is None else checked_extractor(extractor)
        )
        self._labeller = Labeller(config.scenes) if config.scenes.enabled else None
        self._network = None
        if config.learned.enabled:
            from loopclosure.features.learned import Network

            self._network = Network.load(config.learned.model)

    def prepare(
        self, frame: Any, depth: Any, right: Any, points3d: Any, landmarks: Any, mask: Any, image: Any, descriptor: Any
    ) -> Prepared:
        observation = self._observe(frame, depth, right, points3d, landmarks, mask, image)
        if descriptor is not None:
            observation.attachments[DESCRIPTOR] = checked_descriptor(descriptor).tobytes()
        if not isinstance(frame, Observation):
            for camera, (own, own_mask) in enumerate(_per_camera(frame, mask=mask)):
                picture = own if isinstance(own, np.ndarray) else None if camera else image
                if picture is not None:
                    self._describe_picture(observation, camera, picture, own_mask)
        if isinstance(observation, Prepared) and observation.vocabulary is self._vocabulary:
            return observation
        start, descriptions = time.perf_counter(), describe(observation, self._vocabulary)
        observation.seconds["words"] = time.perf_counter() - start
        parts = observation.views, observation.digest, observation.attachments, observation.seconds
        return Prepared(*parts, descriptions, self._vocabulary)

    def _describe_picture(self, observation: Observation, camera: int, image: np.ndarray, mask: Any) -> None:
        """What features cannot tell. The slow stages see only the first camera."""
        grey = to_grey(image)
        mask = None if mask is None else checked_mask(mask, (grey.shape[1], grey.shape[0]))
        attachments, seconds, start = observation.attachments, observation.seconds, time.perf_counter()
        attachments[STRUCTURE.attachment_of(camera)] = pack_structure(grey, mask)
        seconds["structure"] = seconds.get("structure", 0.0) + time.perf_counter() - start
        if self._labeller is not None and not camera:
            start = time.perf_counter()
            attachments[SCENE] = self._labeller.describe(image)
            seconds["scene"] = time.perf_counter() - start
        if self._network is not None and not camera:
            start = time.perf_counter()
            attachments[LEARNED.attachment] = pack_learned(self._network.tokens(grey)[1:], grey, mask)
            attachments[NETWORK], seconds["learned"] = self._network.mark, time.perf_counter() - start

    def require_network_of(self, store: MapStore) -> None:
        """Tokens of two networks cannot be compared."""
        if self._network is not None:
            mark = next((data for _, data in store.attachments(NETWORK)), self._network.mark)
            if not mark.startswith(self._network.mark):
                raise MapError("the map's learned tokens are from another network: name that one as learned.model")

    def _observe(
        self, frame: Any, depth: Any, right: Any, points3d: Any, landmarks: Any, mask: Any, image: Any
    ) -> Observation:
        start = time.perf_counter()
        if isinstance(frame, Observation):
            if any(given is not None for given in (depth, right, points3d, landmarks, mask, image)):
                raise InputError("a prepared frame takes no depth, right, points, mask or image; prepare() does")
            self._check_cameras(len(frame.views))
            for camera, shot in enumerate(frame.views):
                self._check_features(camera, shot.features)
            return replace(frame, attachments=dict(frame.attachments), seconds=dict(frame.seconds))
        parts = _per_camera(frame, depth=depth, points3d=points3d, landmarks=landmarks, mask=mask)
        self._check_cameras(len(parts))
        if right is not None and len(parts) > 1:
            raise InputError("right goes with a single frame, and not with a list of several cameras' frames")
        shots = tuple(self._shot(camera, part, right, image) for camera, part in enumerate(parts))
        if image is not None and to_grey(image).shape[::-1] != shots[0].features.image_size:
            raise InputError("image must have the size of the first camera's features")
        digest = _digest(parts[0][0] if image is None else image) if len(shots[0].features) else 0
        return Observation(shots, digest, seconds={"features": time.perf_counter() - start})

    def _check_cameras(self, count: int) -> None:
        most = MAX_CAMERAS if self._rig is None else len(self._rig)
        if not 0 < count <= most:
            hint = "a list holds one image or Features for each camera"
            raise InputError(f"a keyframe takes 1 to {most} frames here, not {count}: {hint}")

    def _check_features(self, camera: int, features: Features) -> None:
        self._vocabulary.check(features.descriptors)
        if self._rig is not None:
            self._rig[camera].check_size(features.image_size)

    def _features(self, camera: int, frame: Any, mask: Any) -> View:
        if isinstance(frame, Features):
            shot = View(_copied(frame), kept=None if mask is None else _under_mask(frame, mask))
        else:
            shot = View(self.extract(frame, mask))
        self._check_features(camera, shot.features)
        return shot

    def _shot(self, index: int, part: tuple[Any, ...], right: Any, image: Any) -> View:
        frame, depth, points3d, landmarks, mask = part
        shot = self._features(index, frame, mask)
        distances = {"points3d": points3d, "depth": depth, "right": right, "landmarks": landmarks}
        given = [name for name, value in distances.items() if value is not None]
        if not given:
            return shot
        if self._rig is None:
            raise InputError(f"{given[0]} needs a calibration: LoopDetector(camera=...)")
        camera, measured, is_swapped = self._rig[index], [], False
        if points3d is not None:
            measured.append(ranging.from_points(camera, shot.features, _checked_points(points3d, frame)))
        if depth is not None:
            measured.append(self._from_depth(camera, shot.features, depth))
        if right is not None:
            stereo, is_swapped = self._from_stereo(self._rig, shot.features, frame if image is None else image, right)
            measured.append(stereo)
        if landmarks is not None and len(usable := checked_landmarks(camera, landmarks, shot.features.image_size)):
            measured.append(from_landmarks(camera, shot.features, usable))
        if not measured:
            return shot
        values = measured[0][0]
        for other, _ in measured[1:]:
            values = np.where(values[:, 1:] > 0, values, other)
        return shot._replace(ranges=Ranges(values, float(np.float32(max(sigma for _, sigma in measured))), is_swapped))

    def _from_depth(self, camera: Camera, features: Features, depth: Any) -> ranging.Measured:
        if not isinstance(depth, np.ndarray) or not (depth.dtype == np.uint16 or depth.dtype.kind == "f"):
            kind = getattr(depth, "dtype", type(depth).__name__)
            raise InputError(f"depth must be a float array in metres or a uint16 array in millimetres, not {kind}")
        depth = depth[..., 0] if depth.ndim == 3 and depth.shape[2] == 1 else depth
        width, height = features.image_size
        if depth.ndim != 2 or not depth.size or abs(depth.shape[1] * height / width - depth.shape[0]) > 1:
            raise InputError(f"depth has shape {depth.shape}, which is no multiple of the image's {(height, width)}")
        along_ray = self._config.pose.depth_along_ray or isinstance(camera, Equirectangular)
        return ranging.from_depth(camera, features, depth, _MILLIMETRE if depth.dtype == np.uint16 else 1.0, along_ray)

    def _from_stereo(self, rig: Rig, left: Features, frame: Any, right: Any) -> tuple[ranging.Measured, bool]:
        if len(rig) < 2 or not rig.first_T_cameras[1][:3, 3].any():
            raise InputError("right needs a rig of two cameras with a baseline between them")
        images = (
            (to_grey(frame), to_grey(right))
            if isinstance(frame, np.ndarray) and isinstance(right, np.ndarray)
            else None
        )
        if images is not None:
            rig[1].check_size(images[1].shape[::-1])
        return ranging.from_stereo(rig, left, images, lambda: self._features(1, right, None).features)


def _per_camera(frame: Any, **others: Any) -> list[tuple[Any, ...]]:
    if not isinstance(frame, list | tuple):
        return [(frame, *others.values())]
    for name, values in others.items():
        if values is not None and not (isinstance(values, list | tuple) and len(values) == len(frame)):
            raise InputError(f"with a list of {len(frame)} frames, {name} must be a list of {len(frame)} too")
    return list(zip(frame, *(values or [None] * len(frame) for values in others.values()), strict=True))


def _copied(features: Features) -> Features:
    angles, scales = (None if values is None else values.copy() for values in (features.angles, features.scales))
    return Features.trusted(features.points.copy(), features.descriptors.copy(), features.image_size, angles, scales)


def _under_mask(features: Features, mask: Any) -> np.ndarray | None:
    kept = unmasked(features.points, checked_mask(mask, features.image_size))
    return None if kept.all() else kept


def _checked_points(points3d: Any, frame: Any) -> np.ndarray:
    if not isinstance(frame, Features):
        raise InputError("points3d has a row per feature, so the frame must be Features; extract() makes them")
    try:
        points = np.array(points3d, float)
    except (TypeError, ValueError, OverflowError):
        raise InputError("points3d must be an array of numbers, with NaN where a point is unknown") from None
    if points.shape != (len(frame), 3) and (points.size or len(frame)):
        raise InputError(f"points3d must have shape ({len(frame)}, 3), a row per feature, not {points.shape}")
    return points.reshape(-1, 3)


def _digest(frame: Any) -> int:
    """Of pixels where there are any, so that it does not change with the settings."""
    rows = frame.descriptors if isinstance(frame, Features) else frame
    return checksum(rows[:: len(rows) // _DIGEST_ROWS + 1].tobytes())
