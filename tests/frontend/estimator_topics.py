"""A recording with depth, rewritten as the topics of VINS or OpenVINS: tracked corners, and no depth image."""

import cv2
import numpy as np

from loopclosure import synthetic
from loopclosure.camera.rigid import inverse
from loopclosure.synthetic.bag import DRIFT
from tests.sources.bagging import SECOND, messages_for

IMAGE = "/cam0/image_raw"
IMU_T_CAMERA = synthetic.pose_at(0.05, -0.02, 0.1, height=0.03)
NAMESPACES = {"vins": "/vins_estimator", "openvins": "/ov_msckf"}
CORNERS, SPACING = 150, 20
VINS_DELAY = 3  # Frames by which a keyframe follows its image.


def tracked_corners(images):
    """Each image's corners, followed by optical flow and topped up, as these estimators find them."""
    previous, corners = None, np.zeros((0, 2), np.float32)
    for image in images:
        if len(corners):
            moved, found, _ = cv2.calcOpticalFlowPyrLK(previous, image, corners, None)
            back = cv2.calcOpticalFlowPyrLK(image, previous, moved, None)[0]
            inside = ((moved >= 0) & (moved <= np.subtract(image.shape[::-1], 1))).all(axis=1)
            corners = moved[(found[:, 0] == 1) & inside & (np.linalg.norm(back - corners, axis=1) < 0.5)]
        free = np.full_like(image, 255)
        for corner in corners.round().astype(int).tolist():
            cv2.circle(free, corner, SPACING, 0, -1)
        if len(corners) < CORNERS:
            new = cv2.goodFeaturesToTrack(image, CORNERS - len(corners), 0.01, SPACING, mask=free)
            corners = corners if new is None else np.vstack([corners, new[:, 0]])
        previous = image
        yield corners


def landmarks_at(corners, depth, camera, rng, noise=0.01):
    """(n, 5) for the corners that have depth. `noise` is the relative error of a distance."""
    z = depth[tuple(corners.round().astype(int).T[::-1])] * rng.normal(1, noise, len(corners))
    rays = camera.bearings(corners)
    return np.hstack([corners, rays / rays[:, 2:] * z[:, None]])[z > 0]


def cloud(build, stamp, landmarks, world_T_camera, frontend):
    points = landmarks[:, 2:] @ world_T_camera[:3, :3].T + world_T_camera[:3, 3]
    normalised = landmarks[:, 2:4] / landmarks[:, 4:] * (frontend == "vins")
    values = np.column_stack([normalised, landmarks[:, :2], np.arange(len(points))]).astype(np.float32)
    if frontend == "openvins":
        values[::10, 2:4] = 0  # Points without a projection.
    return build.new(
        "sensor_msgs/PointCloud",
        build.header(stamp, "world"),
        [build.new("geometry_msgs/Point32", *point) for point in points],
        [build.new("sensor_msgs/ChannelFloat32", "", row) for row in values],
    )


def entries(build, frontend, camera, frames, namespace=None, every=1, noise=0.01):
    """(topic, record time, message), from frames of (stamp, grey image, depth, the camera's odometry).

    VINS names one in `every` frames. OpenVINS speaks of all.
    """
    is_vins, rng, found = frontend == "vins", np.random.default_rng(0), []
    namespace = NAMESPACES[frontend] if namespace is None else namespace

    def odometry(stamp, pose):
        message = build.odometry(stamp, pose, "")
        message.header.frame_id = "world"
        return message

    corners = tracked_corners(image for _, image, _, _ in frames)
    for position, (stamp, image, depth, pose) in enumerate(frames):
        landmarks = landmarks_at(next(corners), depth, camera, rng, noise)
        rounded = round(stamp / SECOND % 1 * SECOND) + stamp // SECOND * SECOND  # Their stamps pass through a double.
        body, points = odometry(rounded, pose @ inverse(IMU_T_CAMERA)), cloud(build, rounded, landmarks, pose, frontend)
        mount, picture = odometry(rounded, IMU_T_CAMERA), build.image(stamp, image[::8, ::8], frame="cam0")
        found.append((IMAGE, stamp, build.image(stamp, image, frame="cam0")))
        if is_vins:
            said = [("odometry", stamp, body), ("extrinsic", stamp, mount), ("image_track", stamp, picture)]
            late = frames[min(position + VINS_DELAY, len(frames) - 1)][0]
            said += [("keyframe_pose", late, body), ("keyframe_point", late, points)] * (position % every == 0)
        else:
            info = build.info(rounded, (0, 0), frame="cam0", distortion=[*camera.distortion, 0, 0, 0, 0][:4])
            for name, matrix in (("K", [camera.fx, 0, camera.cx, 0, camera.fy, camera.cy, 0, 0, 1]), ("P", [0] * 12)):
                setattr(info, name if build.ros1 else name.lower(), np.array(matrix, float))
            sparse = build.image(stamp, np.zeros(image.shape, np.uint16), "16UC1", frame="cam0")
            names = "odomimu", "loop_pose", "loop_extrinsic", "loop_intrinsics", "loop_feats", "trackhist", "loop_depth"
            messages = body, body, mount, info, points, picture, sparse
            said = [(name, stamp, message) for name, message in zip(names, messages, strict=True)]
        found += [(f"{namespace}/{name}", time + 1, message) for name, time, message in said]
    return sorted(found, key=lambda entry: entry[1])


def rendered(walk, container, frontend, **options):
    """`entries` of a rendered walk, with the demo's drift."""
    frames = zip(walk.stamps_ns.tolist(), map(walk.frame, range(len(walk))), walk.odometry(DRIFT), strict=True)
    frames = [(stamp, view.image, view.depth, pose) for stamp, view, pose in frames]
    return entries(messages_for(container), frontend, walk.camera, frames, **options)


def without_views(messages):
    """Without the pictures that an estimator draws, to which the node does not subscribe."""
    return [entry for entry in messages if entry[0] == IMAGE or not hasattr(entry[2], "encoding")]
