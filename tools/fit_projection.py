"""Fit the whitening of the structure tokens on a folder of photographs.

python -m tools.fit_projection PHOTOGRAPHS [--out FILE]

The photographs must not come from a sequence that is used for scoring.
"""

import argparse
from pathlib import Path

import numpy as np

from loopclosure.features.structure import (
    CHANNELS,
    ORIENTATIONS,
    PATCH_LENGTH,
    PROJECTION,
    TOKEN_LENGTH,
    patches_of,
    structure_of,
)
from loopclosure.sources.images import list_images, read_image

_SIGNED_VALUES = 24  # Of a token. More help in corridors and woods, and fewer where snow swaps light and dark.


def fit_projection(images: list[np.ndarray]) -> np.ndarray:
    """PCA whitening of the orientations and of the directions apart, with a last row that takes the mean away."""
    patches = np.vstack([patches_of(structure_of(image)[0].ravel())[:, :-1] for image in images])
    whitening, is_signed = np.zeros((PATCH_LENGTH, TOKEN_LENGTH)), np.arange(PATCH_LENGTH) % CHANNELS >= ORIENTATIONS
    for rows, columns in (is_signed, np.arange(_SIGNED_VALUES)), (~is_signed, np.arange(_SIGNED_VALUES, TOKEN_LENGTH)):
        variances, axes = np.linalg.eigh(np.cov(patches[:, rows].T))
        whitening[np.ix_(rows, columns)] = (axes / np.sqrt(variances))[:, ::-1][:, : len(columns)]
    return np.vstack([whitening, -patches.mean(axis=0) @ whitening]).astype("<f4")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--out", type=Path, default=PROJECTION)
    arguments = parser.parse_args()
    folders = sorted({path.parent for path in arguments.photographs.rglob("*.*")})
    images = [read_image(path) for folder in folders for path in list_images(folder)]
    np.save(arguments.out, fit_projection(images))
    print(f"Fitted {arguments.out} on {len(images)} photographs")


if __name__ == "__main__":
    main()
