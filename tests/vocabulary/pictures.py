"""Small pictures with plenty of corners, each unlike the others."""

import cv2
import numpy as np


def picture(seed):
    blocks = np.random.default_rng(seed).integers(0, 256, (15, 20), np.uint8)
    return cv2.GaussianBlur(cv2.resize(blocks, (160, 120), interpolation=cv2.INTER_NEAREST), (3, 3), 0)


def save_pictures(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        cv2.imwrite(str(folder / f"{seed}.png"), picture(seed))
    return folder
