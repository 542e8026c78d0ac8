"""A ray caster for any camera model.

For each face, one 3x3 matrix takes a bearing to (u w, v w, w), where u and v are fractions of the face and w is
the inverse distance. Rays are cast in square tiles, each against only the faces that its cone of bearings can see.
"""

from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.camera import Camera
from loopclosure.errors import InputError
from loopclosure.jit import float_kernel, inline
from loopclosure.synthetic.world import MIP_LEVELS, World

_TILE = 16
_RAYS = _TILE * _TILE
_U, _V, _W, _FACE, _BLUR, _TONE = range(6)  # The rows of a tile's hits.
_SEAM = 1e-5  # Faces overlap by this fraction, so that no ray slips between two.
_LENS_BLUR = 0.6  # In pixels. It smooths the faces' outlines, as mipmaps do their textures.


class Rendering(NamedTuple):
    """`depth` is along the optical axis and `distance` along the ray, in metres, and 0 where there is none.

    `surface` is the index of the face at each pixel, or -1.
    """

    image: np.ndarray
    depth: np.ndarray
    distance: np.ndarray
    surface: np.ndarray


class Renderer:
    """Renders one camera's pixels, or every `stride`-th of them."""

    def __init__(self, world: World, camera: Camera, stride: int = 1) -> None:
        if camera.size is None:
            raise InputError("rendering needs a camera with an image size")
        self._world = world
        self._pixel_angle = stride / camera.focal
        pixels = np.stack(
            np.meshgrid(*(np.arange(stride // 2, side, stride, dtype=float) for side in camera.size)), axis=2
        )
        height, width = pixels.shape[:2]
        self.bearings = np.nan_to_num(camera.bearings(pixels.reshape(-1, 2))).reshape(height, width, 3).astype("f4")
        self._forward = np.maximum(self.bearings[..., 2], 0)
        padded = np.pad(self.bearings, ((0, -height % _TILE), (0, -width % _TILE), (0, 0)), "edge")
        self._padded_shape = padded.shape[:2]
        tiled = padded.reshape(len(padded) // _TILE, _TILE, -1, _TILE, 3).transpose(0, 2, 4, 1, 3)
        self._rays = np.ascontiguousarray(tiled.reshape(-1, 3, _RAYS))
        centres = self._rays.mean(axis=2)
        radii = np.linalg.norm(self._rays - centres[..., None], axis=1).max(axis=1)
        self._cones = np.column_stack([centres, radii + 1e-4]).astype("f4")

    def render(self, pose: np.ndarray) -> Rendering:
        """The view from a camera-to-world pose."""
        world = self._world
        offsets = np.einsum("fij,fj->fi", world.axes, pose[:3, 3] - world.corners)
        faces = np.flatnonzero(offsets[:, 2] < -1e-6).astype(np.int32)
        offsets, rows = offsets[faces], world.axes[faces] @ pose[:3, :3]
        w = rows[:, 2] / -offsets[:, 2:]
        u, v = rows[:, 0] + offsets[:, :1] * w, rows[:, 1] + offsets[:, 1:2] * w
        # A ray hits a face when it is on the positive side of the first four of these planes.
        planes = np.stack([u, w - u, v, w - v, w]).transpose(0, 2, 1)
        planes = np.concatenate([planes, np.linalg.norm(planes, axis=1, keepdims=True)], axis=1)
        # A slanted face shrinks by the cosine one way only. Filtering for its square root is the compromise.
        blur = (world.texels_per_metre[faces] * self._pixel_angle) ** 2 / -offsets[:, 2]
        outputs = [np.empty(self._padded_shape, kind) for kind in (np.uint8, np.float32, np.int32)]
        planes, blur = np.ascontiguousarray(planes, np.float32), blur.astype(np.float32)
        _cast(self._rays, self._cones, faces, planes, blur, world.mipmaps, world.atlas, *outputs)
        height, width = self._forward.shape
        image, distance, surface = (np.ascontiguousarray(output[:height, :width]) for output in outputs)
        return Rendering(cv2.GaussianBlur(image, (3, 3), _LENS_BLUR), distance * self._forward, distance, surface)


@float_kernel
def _cast(
    rays: np.ndarray,
    cones: np.ndarray,
    faces: np.ndarray,
    planes: np.ndarray,
    blur: np.ndarray,
    mipmaps: np.ndarray,
    atlas: np.ndarray,
    image: np.ndarray,
    distance: np.ndarray,
    surface: np.ndarray,
) -> None:
    nearest_possible = np.empty(len(faces), np.float32)
    hits, work = np.empty((6, _RAYS), np.float32), np.empty((2, _RAYS), np.float32)
    indices = np.empty((5, _RAYS), np.uint32)
    for tile in range(len(rays)):
        backdrop = _cull(cones[tile], planes, nearest_possible)
        for ray in range(_RAYS):
            hits[_U, ray] = hits[_V, ray] = hits[_W, ray] = hits[_FACE, ray] = hits[_BLUR, ray] = 0
        for face in range(len(faces)):
            if nearest_possible[face] > backdrop:
                _intersect(rays[tile], planes, face, np.float32(faces[face]), blur[face], hits)
        _shade(hits, mipmaps, atlas, work, indices)
        top, left = divmod(tile, image.shape[1] // _TILE)
        for ray in range(_RAYS):
            y, x = np.uint32(top * _TILE + ray // _TILE), np.uint32(left * _TILE + ray % _TILE)
            hit = hits[_W, ray] > 0
            image[y, x] = np.uint8(hits[_TONE, ray]) if hit else 0
            distance[y, x] = hits[_W, ray]
            surface[y, x] = np.int32(hits[_FACE, ray]) if hit else -1


@inline
def _cull(cone: np.ndarray, planes: np.ndarray, nearest_possible: np.ndarray) -> np.float32:
    """Bound each face's w within the cone, and return the w behind which some face hides everything."""
    x, y, z, radius = cone[0], cone[1], cone[2], cone[3]
    backdrop = np.float32(0)
    for face in range(len(nearest_possible)):
        touches = covers = True
        centre = spread = np.float32(0)
        for side in range(5):
            centre = planes[side, 0, face] * x + planes[side, 1, face] * y + planes[side, 2, face] * z
            spread = planes[side, 3, face] * radius
            touches &= centre > -spread
            covers &= centre > spread
        nearest_possible[face] = centre + spread if touches else np.float32(0)
        if covers:
            backdrop = max(backdrop, centre - spread)
    return backdrop


@inline
def _intersect(
    rays: np.ndarray, planes: np.ndarray, face: int, index: np.float32, blur: np.float32, hits: np.ndarray
) -> None:
    ux, uy, uz = planes[0, 0, face], planes[0, 1, face], planes[0, 2, face]
    vx, vy, vz = planes[2, 0, face], planes[2, 1, face], planes[2, 2, face]
    wx, wy, wz = planes[4, 0, face], planes[4, 1, face], planes[4, 2, face]
    xs, ys, zs = rays[0], rays[1], rays[2]
    us, vs, ws, faces, blurs = hits[_U], hits[_V], hits[_W], hits[_FACE], hits[_BLUR]
    for ray in range(_RAYS):
        x, y, z = xs[ray], ys[ray], zs[ray]
        u, v, w = ux * x + uy * y + uz * z, vx * x + vy * y + vz * z, wx * x + wy * y + wz * z
        seam = w * np.float32(_SEAM)
        if (w > ws[ray]) & (min(u, v) >= -seam) & (max(u, v) <= w + seam):
            us[ray], vs[ray], ws[ray], faces[ray], blurs[ray] = u, v, w, index, blur


@inline
def _shade(hits: np.ndarray, mipmaps: np.ndarray, atlas: np.ndarray, work: np.ndarray, indices: np.ndarray) -> None:
    """Fill in the tones by trilinear filtering, and turn w into distance.

    Arithmetic and look-ups have separate loops, so that the arithmetic vectorises.
    """
    zero, half, one, two = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
    us, vs, ws, faces, blends, tones = hits[_U], hits[_V], hits[_W], hits[_FACE], hits[_BLUR], hits[_TONE]
    xs, ys = work[0], work[1]
    entries, starts, widths, heights, texels = indices[0], indices[1], indices[2], indices[3], indices[4]
    for ray in range(_RAYS):
        metres = one / ws[ray] if ws[ray] > 0 else zero
        footprint, level = np.sqrt(blends[ray] * metres * metres * metres), zero
        for _ in range(MIP_LEVELS - 2):
            level += one if footprint >= two else zero
            footprint *= half if footprint >= two else one
        us[ray], vs[ray], ws[ray], tones[ray] = us[ray] * metres, vs[ray] * metres, metres, half
        blends[ray] = min(max(footprint - one, zero), one)
        entries[ray] = np.int32(faces[ray] * np.float32(MIP_LEVELS) + level)
    for coarser in range(2):
        for ray in range(_RAYS):
            entry = np.uint32(entries[ray] + coarser)
            starts[ray], widths[ray], heights[ray] = mipmaps[entry, 0], mipmaps[entry, 1], mipmaps[entry, 2]
        for ray in range(_RAYS):
            x = us[ray] * (np.float32(np.int32(widths[ray])) - two) + half
            y = vs[ray] * (np.float32(np.int32(heights[ray])) - two) + half
            xs[ray], ys[ray] = x - np.floor(x), y - np.floor(y)
            starts[ray] += np.int32(y) * widths[ray] + np.int32(x)
        for ray in range(_RAYS):
            above, below, step = np.uint64(starts[ray]), np.uint64(starts[ray] + widths[ray]), np.uint64(1)
            texels[ray] = atlas[above] | atlas[above + step] << 8 | atlas[below] << 16 | atlas[below + step] << 24
        for ray in range(_RAYS):
            a, b = np.float32(np.uint8(texels[ray])), np.float32(np.uint8(texels[ray] >> 8))
            c, d = np.float32(np.uint8(texels[ray] >> 16)), np.float32(np.uint8(texels[ray] >> 24))
            upper, lower = a + (b - a) * xs[ray], c + (d - c) * xs[ray]
            tones[ray] += (upper + (lower - upper) * ys[ray]) * (blends[ray] if coarser else one - blends[ray])
