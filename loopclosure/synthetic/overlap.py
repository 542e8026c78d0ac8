"""Ground truth from the surface that two frames both see."""

import numpy as np
from scipy import sparse

from loopclosure.synthetic.renderer import Renderer
from loopclosure.synthetic.world import World
from loopclosure.truth import Label, Truth

_PATCH = 0.4  # Metres. Faces are cut into squares of about this size.
_SAME_PLACE = 0.3
_REVISIT = 0.5
_SOME_VIEW = 0.02


def truth_of(world: World, renderer: Renderer, poses: np.ndarray) -> Truth:
    """Label every pair of poses.

    A pair is right when each image shows 30% of the other and the camera lost sight of the match in between; recent
    when it did not; false when the images share under 2%. A frame is a loop frame when a right pair shares 50%.
    """
    shown = _patches_shown(world, renderer, poses)
    shares = (shown @ (shown > 0).T).toarray()
    least, most = np.minimum(shares, shares.T), np.maximum(shares, shares.T)
    left = np.logical_or.accumulate(np.tril(least < _SOME_VIEW), axis=0)
    label = np.select(
        [~(left | left.T), least >= _SAME_PLACE, most >= _SOME_VIEW],
        [Label.RECENT, Label.RIGHT, Label.UNSCORED],
        Label.FALSE,
    )
    return Truth((left & (least >= _REVISIT)).any(axis=1), label.astype(np.uint8))


def _patches_shown(world: World, renderer: Renderer, poses: np.ndarray) -> sparse.csr_matrix:
    """The share of each frame's pixels that shows each patch."""
    grids = np.ceil(world.sizes / _PATCH).astype(int)
    starts = np.cumsum([0, *grids.prod(axis=1)])
    rows = []
    for pose in poses:
        view = renderer.render(pose)
        hit = view.surface >= 0
        faces = view.surface[hit]
        points = (renderer.bearings[hit] * view.distance[hit, None]) @ pose[:3, :3].T + pose[:3, 3]
        fractions = np.einsum("nij,nj->ni", world.axes[faces, :2], points - world.corners[faces]).clip(0, 0.999)
        column, row = (fractions * grids[faces]).astype(int).T
        patches = starts[faces] + row * grids[faces, 0] + column
        rows.append(sparse.csr_matrix(np.bincount(patches, minlength=starts[-1]) / max(len(faces), 1)))
    return sparse.vstack(rows, "csr")
