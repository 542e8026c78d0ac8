"""Small bags for tests, written by rosbags' and mcap's own writers."""

import contextlib
import functools
import gzip
import sqlite3
import struct
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from mcap import writer as mcap
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

from loopclosure.config.recording import SourceConfig
from loopclosure.sources import open_source

SECOND = 10**9
EPOCH = 1_700_000_000 * SECOND
ROS1 = ("ros1", "ros1-bz2", "ros1-lz4", "mcap-ros1")
CONTAINERS = (
    *ROS1,
    *("sqlite3", "sqlite3-file", "sqlite3-message", "mcap", "mcap-file", "mcap-message", "mcap-storage"),
    *("mcap-lz4", "mcap-unchunked", "mcap-unindexed"),
)
BAYER = ("rggb", "bggr", "gbrg", "grbg")
# The number after a slash is how many of the 16 bits are significant.
LOSSLESS = (
    *("mono8", "8UC1", "8UC3", "rgb8", "bgr8", "rgba8", "bgra8", "rgb16", "16UC1", "png"),
    *("mono16/10", "mono16/12", "mono16/14", "mono16/16", "yuv422", "yuv422_yuy2", "nv12", "nv21"),
)


class Messages:
    """Builds ROS 1 or ROS 2 messages."""

    def __init__(self, ros1):
        self.ros1 = ros1
        self.store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
        if ros1:
            self.store.register(
                get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage")
            )

    def new(self, name, *fields):
        return self.store.types[name.replace("/", "/msg/")](*fields)

    def define(self, name, fields):
        """A type that ROS itself lacks, with ";" between its fields."""
        fields = fields.replace("builtin_interfaces/Time", "time") if self.ros1 else fields
        self.store.register(get_types_from_msg(fields.replace(";", "\n"), name.replace("/", "/msg/")))
        return functools.partial(self.new, name)

    def serialise(self, message):
        return (self.store.serialize_ros1 if self.ros1 else self.store.serialize_cdr)(message, message.__msgtype__)

    def header(self, stamp, frame):
        return self.new(
            "std_msgs/Header", *[0] * self.ros1, self.new("builtin_interfaces/Time", *divmod(int(stamp), SECOND)), frame
        )

    def image(self, stamp, pixels, encoding="mono8", frame="optical", padding=0, big_endian=False):
        height, width = pixels.shape[:2]
        rows = (
            pixels.astype(pixels.dtype.newbyteorder(">" if big_endian else "<"), order="C")
            .reshape(height, -1)
            .view(np.uint8)
        )
        data = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
        height = height * 2 // 3 if encoding in ("nv12", "nv21") else height
        fields = height, width, encoding, int(big_endian), data.shape[1], data.ravel()
        return self.new("sensor_msgs/Image", self.header(stamp, frame), *fields)

    def compressed(self, stamp, data, format, frame="optical"):
        return self.new("sensor_msgs/CompressedImage", self.header(stamp, frame), format, np.frombuffer(data, np.uint8))

    def encoded(self, stamp, grey, encoding):
        """A grey picture as a camera with that encoding would send it."""
        if encoding in ("jpg", "png"):
            return self.compressed(stamp, picture(grey, encoding), f"mono8; {encoding} compressed ")
        name, _, bits = encoding.partition("/")
        pixels = grey.astype(np.uint16) << int(bits or 16) - 8 if "16" in name else grey
        if name in ("nv12", "nv21"):
            pixels = np.vstack((grey, np.full_like(grey[::2], 128)))
        elif name.startswith("yuv422"):
            pixels = np.dstack((np.full_like(grey, 128), grey)[:: -1 if name.endswith("yuy2") else 1])
        elif name[:3] in ("rgb", "bgr") or name.endswith("C3"):
            pixels = np.dstack([pixels] * (4 if name[3] == "a" else 3))
        return self.image(stamp, pixels, name)

    def info(
        self,
        stamp,
        size,
        focal=100.0,
        frame="optical",
        model="plumb_bob",
        distortion=(0,) * 5,
        baseline=0.0,
        rectified_focal=None,
    ):
        matrix = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]]) * bool(focal)
        projection = np.hstack((matrix, np.zeros((3, 1))))
        projection[[0, 1], [0, 1]] = rectified_focal or focal
        projection[0, 3] = -baseline * projection[0, 0]
        fields = model, np.array(distortion, float), matrix.ravel(), np.eye(3).ravel(), projection.ravel(), 0, 0
        roi = self.new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
        return self.new("sensor_msgs/CameraInfo", self.header(stamp, frame), size[1], size[0], *fields, roi)

    def _parts(self, pose, position_type):
        turn = self.new("geometry_msgs/Quaternion", *Rotation.from_matrix(pose[:3, :3]).as_quat())
        return self.new(f"geometry_msgs/{position_type}", *pose[:3, 3]), turn

    def pose(self, stamp, pose, frame="odom"):
        return self.new(
            "geometry_msgs/PoseStamped",
            self.header(stamp, frame),
            self.new("geometry_msgs/Pose", *self._parts(pose, "Point")),
        )

    def odometry(self, stamp, pose, child="base_link"):
        still = self.new("geometry_msgs/Twist", *[self.new("geometry_msgs/Vector3", 0, 0, 0)] * 2)
        twist = self.new("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
        uncertain = self.new("geometry_msgs/PoseWithCovariance", self.pose(stamp, pose).pose, np.zeros(36))
        return self.new("nav_msgs/Odometry", self.header(stamp, "odom"), child, uncertain, twist)

    def tf(self, stamp, *edges):
        """Each edge is (parent, child, pose)."""
        transforms = [
            self.new(
                "geometry_msgs/TransformStamped",
                self.header(stamp, parent),
                child,
                self.new("geometry_msgs/Transform", *self._parts(pose, "Vector3")),
            )
            for parent, child, pose in edges
        ]
        return self.new("tf2_msgs/TFMessage", transforms)


@functools.cache
def _messages(ros1):
    return Messages(ros1)


def messages_for(container="mcap"):
    return _messages(container in ROS1)


def picture(pixels, suffix="png"):
    return cv2.imencode("." + suffix, pixels)[1].tobytes()


def numbered(number, shape=(24, 32)):
    """A picture that `number_of` recognises, and that does not compress away."""
    pixels = np.random.default_rng(number).integers(0, 256, shape, np.uint8)
    pixels[0, 0] = number
    return pixels


def scenery(seed, shape=(48, 64)):
    """A smooth picture, which lossy codecs keep well."""
    coarse = np.random.default_rng(seed).integers(20, 236, (shape[0] // 8, shape[1] // 8), np.uint8)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_LINEAR)


def number_of(pixels):
    return int(pixels[0, 0])


def write_bag(folder, container, entries, name="run", chunk_bytes=4096):
    """Write (topic, record time, message) in the given order, and return the path that a user would name."""
    build = messages_for(container)
    kind, _, variant = container.partition("-")
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "mcap" and variant in ("ros1", "lz4", "unchunked", "unindexed"):
        return _write_mcap(folder / f"{name}.mcap", variant, entries, build, chunk_bytes)
    if kind == "ros1":
        path = folder / f"{name}.bag"
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = chunk_bytes
        if variant:
            writer.set_compression(writer.CompressionFormat[variant.upper()])
    else:
        path = folder / name
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[kind.upper()])
        if variant:
            writer.set_compression(rosbag2.CompressionMode[variant.upper()], rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, time, message in entries:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=build.store)
            writer.write(connections[topic], int(time), build.serialise(message))
    return path


def _write_mcap(path, variant, entries, build, chunk_bytes):
    compression = mcap.CompressionType.LZ4 if variant == "lz4" else mcap.CompressionType.ZSTD
    indexes = mcap.IndexType.NONE if variant == "unindexed" else mcap.IndexType.ALL
    with path.open("wb") as file:
        writer = mcap.Writer(file, chunk_bytes, compression, indexes, use_chunking=variant != "unchunked")
        writer.start("ros1" if build.ros1 else "ros2")
        channels = {}
        for topic, time, message in entries:
            if topic not in channels:
                name = message.__msgtype__.replace("/msg/", "/") if build.ros1 else message.__msgtype__
                schema = writer.register_schema(name, "", b"")
                channels[topic] = writer.register_channel(topic, "ros1" if build.ros1 else "cdr", schema)
            writer.add_message(channels[topic], int(time), bytes(build.serialise(message)), int(time))
        writer.finish()
    return path


def camera_entries(container, numbers, topic="/camera/image_raw", shape=(24, 32)):
    build = messages_for(container)
    return [(topic, EPOCH + i * SECOND, build.image(EPOCH + i * SECOND, numbered(i, shape))) for i in numbers]


def storage_file(path):
    return path if path.is_file() else next(file for file in path.iterdir() if file.name != "metadata.yaml")


def cut(path, share):
    """As a power failure leaves a bag: the end is lost, and so is the metadata that is written last."""
    file = storage_file(path)
    with file.open("rb+") as stream:
        stream.truncate(int(file.stat().st_size * share))
    if path.is_dir():
        (path / "metadata.yaml").unlink(missing_ok=True)


def video_packets(pictures, encoder="libx264", reorder=False):
    """(the picture's number, packet) in the order of decoding, with a key frame every five pictures."""
    codec = av.CodecContext.create(encoder, "w")
    codec.height, codec.width = pictures[0].shape
    codec.pix_fmt, codec.time_base, codec.thread_count = "yuv420p", Fraction(1, 10), 1
    shared = f"keyint=5:min-keyint=5:scenecut=0:bframes={2 * reorder}:b-adapt=0"
    codec.options = {
        "libx264": {"crf": "10", "x264-params": shared},
        "libx265": {"crf": "10", "preset": "ultrafast", "x265-params": shared + ":log-level=none:pools=none"},
        "libvpx": (vpx := {"g": "5", "lag-in-frames": "0", "deadline": "realtime", "b": "5M"}),
        "libvpx-vp9": vpx,
        "libsvtav1": {"g": "5", "crf": "10", "preset": "12", "svtav1-params": "pred-struct=1:lp=1"},
    }[encoder]
    packets = []
    for number, pixels in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR), "bgr24")
        frame.pts = number
        packets += codec.encode(frame)
    return [(packet.pts, bytes(packet)) for packet in (*packets, *codec.encode())]


def zstd_transport(image, compress=gzip.compress):
    """The data of image_transport's zstd plugin for an `Image`."""
    header = struct.pack("<IIBII", image.height, image.width, image.is_bigendian, image.step, len(image.encoding))
    return header + image.encoding.encode() + compress(image.data.tobytes())


def rgbd_image(build, stamp, image, second, infos):
    """RTAB-Map's message. Each picture goes into the raw or the compressed field, as its type says."""
    build.define("rtabmap_msgs/Point2f", "float32 x;float32 y")
    build.define("rtabmap_msgs/Point3f", "float32 x;float32 y;float32 z")
    build.define(
        "rtabmap_msgs/KeyPoint", "Point2f pt;float32 size;float32 angle;float32 response;int32 octave;int32 class_id"
    )
    descriptor = build.define(
        "rtabmap_msgs/GlobalDescriptor", "std_msgs/Header header;int32 type;uint8[] info;uint8[] data"
    )
    make = build.define(
        "rtabmap_msgs/RGBDImage",
        "std_msgs/Header header;sensor_msgs/CameraInfo rgb_camera_info;sensor_msgs/CameraInfo depth_camera_info;"
        "sensor_msgs/Image rgb;sensor_msgs/Image depth;sensor_msgs/CompressedImage rgb_compressed;"
        "sensor_msgs/CompressedImage depth_compressed;KeyPoint[] key_points;Point3f[] points;uint8[] descriptors;"
        "GlobalDescriptor global_descriptor",
    )
    nothing, header = np.zeros(0, np.uint8), build.header(stamp, "optical")
    no_raw, no_packed = build.new("sensor_msgs/Image", header, 0, 0, "", 0, 0, nothing), build.compressed(0, b"", "")
    raw = [no_raw if hasattr(one, "format") else one for one in (image, second)]
    packed = [one if hasattr(one, "format") else no_packed for one in (image, second)]
    return make(header, *infos, *raw, *packed, [], [], nothing, descriptor(header, 0, nothing, nothing))


def forget_definitions(bag):
    """As ROS 2 Humble writes its sqlite3 bags."""
    with contextlib.closing(sqlite3.connect(storage_file(bag))) as database:
        database.execute("DROP TABLE message_definitions")
    return bag


def rvl(depth):
    """The compressedDepth body for 16-bit depth, by the description in Wilson's paper."""
    flat, numbers, previous, at = depth.ravel().tolist(), [], 0, 0
    while at < len(flat):
        start = next((i for i in range(at, len(flat)) if flat[i]), len(flat))
        end = next((i for i in range(start, len(flat)) if not flat[i]), len(flat))
        numbers += [start - at, end - start]
        for value in flat[start:end]:
            value -= (value & 0x8000) << 1  # The codec works on signed shorts.
            numbers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
        at = end
    digits = "".join(
        f"{int(digit) + 8 * (place < len(f'{number:o}') - 1):x}"
        for number in numbers
        for place, digit in enumerate(f"{number:o}"[::-1])
    )
    words = [int(digits[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(digits), 8)]
    return struct.pack(f"<II{len(words)}I", depth.shape[1], depth.shape[0], *words)


def camchain(path, size, cameras=1, shift=0):
    lens = f"camera_model: pinhole\n  distortion_model: none\n  resolution: {list(size)}"
    step = "T_cn_cnm1: [[1, 0, 0, -0.1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]"
    path.write_text(
        "".join(
            f"cam{n}:\n  {lens}\n  intrinsics: [{100 + n}, 100, {size[0] / 2}, {size[1] / 2}]\n  {step}\n"
            f"  rostopic: /cam{n}/image_raw\n  timeshift_cam_imu: {shift * n}\n"
            for n in range(cameras)
        )
    )
    return path


def read_all(path, **options):
    """The source, and its frames."""
    options = {name: str(value) if isinstance(value, Path) else value for name, value in options.items()}
    with open_source(path, SourceConfig(**options)) as source:
        return source, list(source)
