"""Fit the whitening of the structure tokens on a folder of photographs.

python -m tools.fit_projection PHOTOGRAPHS [--out FILE]

The photographs must not come from a sequence that is used for scoring.
"""

import argparse
from pathlib import Path

import numpy as np

from loopclosure.features.structure import PROJECTION, TOKEN_LENGTH, patches_of, structure_of
from loopclosure.sources.images import list_images, read_image


def fit_projection(images: list[np.ndarray]) -> np.ndarray:
    """PCA whitening, with a last row that takes the mean away."""
    patches = np.vstack([patches_of(structure_of(image)[0].ravel())[:, :-1] for image in images])
    variances, axes = np.linalg.eigh(np.cov(patches.T))
    whitening = (axes / np.sqrt(variances))[:, ::-1][:, :TOKEN_LENGTH]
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
