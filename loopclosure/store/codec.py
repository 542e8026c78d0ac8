"""Items as table rows and back. All numbers are little-endian."""

import json
import struct
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh32_digest

from loopclosure.camera import camera_from_dict
from loopclosure.features import Features
from loopclosure.results import PoseKind
from loopclosure.store.items import Bridge, Keyframe, Link, Odometry, Ranges, Session, View

Row = tuple[Any, ...]

# Count, width, height, descriptor length; float descriptors, angles, scales, ranges, mask; the ranges' scale sigma.
_VIEW_HEADER = struct.Struct("<4I5?3xf")


def checksum(data: Any) -> int:
    """63 bits, since SQLite's integers are signed."""
    return xxh3_64_intdigest(data) >> 1


def pack_view(view: View) -> bytes:
    features, ranges, kept = view
    optional = features.angles, features.scales, None if ranges is None else ranges.values
    header = _VIEW_HEADER.pack(
        len(features),
        *features.image_size,
        features.descriptors.shape[1],
        features.descriptors.dtype != np.uint8,
        *(array is not None for array in optional),
        kept is not None,
        0.0 if ranges is None else ranges.scale_sigma,
    )
    arrays = features.points, *optional, features.descriptors, kept
    return b"".join([header, *(array.data for array in arrays if array is not None)])


def unpack_view(data: bytes) -> View:
    count, width, height, length, is_float, *present, sigma = _VIEW_HEADER.unpack_from(data)
    has_angles, has_scales, has_ranges, has_mask = present
    offset = _VIEW_HEADER.size

    def take(*shape: int, dtype: str = "<f4") -> np.ndarray:
        nonlocal offset
        array: np.ndarray = np.ndarray((count, *shape), dtype, data, offset).copy()
        offset += array.nbytes
        return array

    points = take(2)
    angles = take() if has_angles else None
    scales = take() if has_scales else None
    ranges = Ranges(take(2), sigma) if has_ranges else None
    descriptors = take(length, dtype="<f4" if is_float else "u1")
    kept = take(dtype="?") if has_mask else None
    return View(Features.trusted(points, descriptors, (width, height), angles, scales), ranges, kept)


def _sealed(data: bytes) -> bytes:
    return data + xxh32_digest(data)


def _unsealed(data: bytes) -> bytes:
    if xxh32_digest(data[:-4]) != data[-4:]:
        raise ValueError("a pose or a calibration does not match its checksum")
    return data[:-4]


def _pack_matrix(matrix: np.ndarray | None) -> bytes | None:
    return None if matrix is None else _sealed(matrix.astype("<f8", copy=False).tobytes())


def _unpack_matrix(data: bytes | None, rows: int) -> Any:
    return None if data is None else np.frombuffer(_unsealed(data), "<f8").reshape(rows, -1).copy()


def _pack_bridge(bridge: Bridge | None) -> bytes | None:
    return None if bridge is None else _pack_matrix(np.concatenate([np.ravel(part) for part in bridge]))


def _unpack_bridge(data: bytes | None) -> Any:
    if data is None:
        return None
    values = _unpack_matrix(data, 1)[0]
    return Bridge(int(values[0]), values[1:17].reshape(4, 4), values[17:].reshape(6, 6))


def pose_row(pose: np.ndarray | None, origin: int | None) -> Row:
    """The position is repeated in columns of its own, so that it can be searched."""
    return (None,) * 5 if pose is None else (_pack_matrix(pose), origin, *pose[:3, 3].tolist())


def keyframe_row(keyframe: Keyframe) -> Row:
    odometry = keyframe.odometry
    return (
        *keyframe[:7],
        struct.pack(f"<{len(keyframe.covisible)}q", *keyframe.covisible),
        *((None,) * 4 if odometry is None else (_pack_matrix(odometry.pose), *odometry[1:4])),
        *pose_row(keyframe.pose, keyframe.origin),
        *((None,) * 3 if odometry is None else map(_pack_matrix, odometry[4:7])),
        None if odometry is None else _pack_bridge(odometry.bridge),
    )


def keyframe_from(row: Row) -> Keyframe:
    covisible, odometry_pose, segment, travelled, turned, pose, origin = row[7:14]
    odometry = None
    if odometry_pose is not None:
        errors = (_unpack_matrix(data, 6) for data in row[17:20])
        odometry = Odometry(
            _unpack_matrix(odometry_pose, 4), segment, travelled, turned, *errors, *map(_unpack_bridge, row[20:])
        )
    keys = struct.unpack(f"<{len(covisible) // 8}q", covisible)
    return Keyframe._make((*row[:7], keys, odometry, _unpack_matrix(pose, 4), origin))


def link_row(link: Link) -> Row:
    kind = None if link.kind is None else link.kind.value
    return *link[:5], kind, _pack_matrix(link.pose), _pack_matrix(link.covariance), *link[8:]


def link_from(row: Row) -> Link:
    kind = None if row[5] is None else PoseKind(row[5])
    values: Row = *row[:5], kind, _unpack_matrix(row[6], 4), _unpack_matrix(row[7], 6), *row[8:]
    return Link(*values)


def pack_session(session: Session) -> bytes:
    return _sealed(json.dumps(session._asdict() | {"rig": session.rig and session.rig.to_dict()}).encode())


def unpack_session(data: bytes) -> Session:
    values = json.loads(_unsealed(data))
    rig, up = values["rig"], values["up"]
    mount = values.get("mount") and tuple(map(tuple, values["mount"]))
    return Session(**values | {"rig": rig and camera_from_dict(rig), "up": up and tuple(up), "mount": mount})
