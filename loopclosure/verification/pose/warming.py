"""Compiling or loading the pose kernels, so that the first loop does not wait for them."""

from importlib import import_module

import numpy as np

from loopclosure.camera import Rig
from loopclosure.features import Features
from loopclosure.jit import announcing_compilation
from loopclosure.verification.matching import match_views
from loopclosure.verification.pose.fitting import Problem
from loopclosure.verification.pose.landmarks import from_landmarks
from loopclosure.verification.pose.ranging import from_depth
from loopclosure.verification.pose.rays import rays_of
from loopclosure.verification.pose.stereo_search import patch_codes, search
from loopclosure.verification.pose.subpixel import align_patches
from loopclosure.verification.view import IndexedFeatures


@announcing_compilation()
def warm_up_poses(rig: Rig) -> None:
    import_module("scipy.sparse.csgraph")  # Routes through the graph need it.
    camera = rig[0]
    features = Features([[0, 0]], np.zeros((1, 32), np.uint8), camera.size or (1, 1))
    rays = rays_of(camera, features, np.arange(1), from_depth(camera, features, np.ones((1, 1)), 1.0, True)[0])
    from_landmarks(camera, features, np.ones((1, 5)))
    problem = Problem(rays, rays)
    problem.covariance(problem.fit(np.eye(4), 0))
    match_views(IndexedFeatures(features), IndexedFeatures(features))
    if len(rig) > 1:
        image = np.zeros((1, 1), np.uint8)
        codes, factor = patch_codes(image)
        search(rig, camera.size or (1, 1), np.empty((0, 2), np.float32), codes, codes, factor, False)
        align_patches(image, image, features.points, features.points, np.ones(1, np.int64))
