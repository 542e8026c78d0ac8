import array
import struct
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopclosure.errors import SourceError
from loopclosure.sources.levels import Levels
from loopclosure.sources.messages import decode_depth, decode_pixels, stamp_of
from loopclosure.sources.pixels import to_image
from tests.sources.bagging import BAYER, LOSSLESS, messages_for, numbered, picture, rvl

build = messages_for()
GREY = numbered(255)
COLOUR = np.dstack([numbered(seed) for seed in range(3)])
MILLIMETRES = np.where(GREY > 60, GREY.astype(np.uint16) * 250, 0).astype(np.uint16)
METRES = MILLIMETRES / np.float32(1000)


def decode_image(message, colour=False):
    return to_image(decode_pixels(message, colour), colour)


@pytest.mark.parametrize("encoding", LOSSLESS)
def test_each_encoding_gives_the_grey_picture(encoding):
    image = decode_image(build.encoded(0, GREY, encoding))
    assert np.array_equal(image, GREY) and image.dtype == np.uint8 and image.flags.writeable


@pytest.mark.parametrize(("encoding", "order"), [("bgr8", 1), ("8UC3", 1), ("rgb8", -1)])
def test_channel_order(encoding, order):
    message = build.image(0, COLOUR[..., ::order], encoding)
    assert np.array_equal(decode_image(message, colour=True), COLOUR)
    assert np.array_equal(decode_image(message), cv2.cvtColor(COLOUR, cv2.COLOR_BGR2GRAY))


@pytest.mark.parametrize("pattern", BAYER)
@pytest.mark.parametrize("form", ["8", "16", "png"])
def test_bayer_patterns_are_named_by_their_first_row(pattern, form):
    levels = {"b": 30, "g": 120, "r": 220}
    mosaic = np.tile(np.array([levels[colour] for colour in pattern], np.uint8).reshape(2, 2), (8, 8))
    if form == "png":
        message = build.compressed(0, picture(mosaic), f"bayer_{pattern}8; png compressed ")
    else:
        message = build.image(0, mosaic if form == "8" else mosaic.astype(np.uint16) << 4, f"bayer_{pattern}{form}")
    assert (decode_image(message, colour=True) == (30, 120, 220)).all()
    assert (decode_image(message) == round(0.114 * 30 + 0.587 * 120 + 0.299 * 220)).all()


@pytest.mark.parametrize("format", ["jpg", "mono8; jpeg compressed ", "", "png", "rgb8; png compressed bgr8"])
def test_compressed_images_are_decoded_by_content(format):
    data = picture(COLOUR, "jpg")
    expected = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert np.array_equal(decode_image(build.compressed(0, data, format)), expected)


@pytest.mark.parametrize("padding", [0, 1, 8])
@pytest.mark.parametrize("big_endian", [False, True])
def test_padding_and_byte_order(padding, big_endian):
    options = {"padding": padding, "big_endian": big_endian}
    assert np.array_equal(decode_image(build.image(0, COLOUR, "bgr8", **options), colour=True), COLOUR)
    assert np.array_equal(decode_image(build.image(0, GREY.astype(np.uint16) << 4, "mono16", **options)), GREY)
    assert np.allclose(decode_depth(build.image(0, MILLIMETRES, "16UC1", **options)), METRES)
    assert np.array_equal(decode_depth(build.image(0, METRES, "32FC1", **options)), METRES)


def test_a_planar_step_may_count_the_chroma():
    assert np.array_equal(decode_image(replace(build.encoded(0, GREY, "nv12"), step=48)), GREY)


def test_a_dark_frame_of_a_deep_camera_stays_dark():
    assert to_image(np.full((4, 4), 160, np.uint16), levels=Levels(12)).max() == 10


@pytest.mark.parametrize("bits", [8, 10, 12])
def test_stuck_pixels_do_not_darken_a_deep_image(lap_images, bits):
    pixels = lap_images[0].astype(np.uint16) << (bits - 8)
    pixels[0, :8] = 65535
    assert np.array_equal(to_image(pixels)[1:], lap_images[0][1:])


def test_a_thermal_image_keeps_its_contrast(lap_images):
    levels = Levels.of(2 * lap_images[0].astype(np.uint16) + 7500)
    image = to_image(2 * lap_images[9].astype(np.uint16) + 8100, levels=levels)
    assert image.std() >= 0.95 * lap_images[9].std()
    assert np.corrcoef(image.ravel(), lap_images[9].ravel())[0, 1] > 0.999


def test_the_noise_of_a_covered_deep_camera_is_not_stretched():
    assert to_image(np.random.default_rng(0).normal(4096, 100, (240, 320)).astype(np.uint16)).std() < 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"step": 31}, "step of 31"),
        ({"data": GREY.ravel()[:-1]}, "too few"),
        ({"width": 0, "height": 0}, "empty"),
        ({"width": 60_000, "height": 60_000}, "limit"),
        ({"encoding": "h264"}, "h264"),
        ({"encoding": "32FC1", "width": 8}, "8 or 16 bits"),
    ],
)
def test_bad_images_name_their_fault(changes, cause):
    with pytest.raises(SourceError, match=cause):
        decode_image(replace(build.image(0, GREY), **changes))


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_huge_compressed_image_is_refused_by_its_header(side):
    data = bytearray(picture(GREY, "jpg"))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    with pytest.raises(SourceError, match="limit"):
        decode_image(build.compressed(0, data, "jpeg"))


@pytest.mark.parametrize("encode", [picture, rvl])
def test_compressed_depth(encode):
    message = build.compressed(0, bytes(12) + encode(MILLIMETRES), "16UC1; compressedDepth")
    assert np.allclose(decode_depth(message), METRES)
    numerator, offset = 100 * 101, 1 - 100 * 101 / 70
    quantised = np.where(METRES > 0, np.round(numerator / np.maximum(METRES, 1) + offset), 0).astype(np.uint16)
    message = build.compressed(
        0, struct.pack("<iff", 0, numerator, offset) + encode(quantised), "32FC1; compressedDepth"
    )
    assert np.allclose(decode_depth(message), METRES, rtol=0.004)


def test_depth_as_a_plain_compressed_image():
    assert np.allclose(decode_depth(build.compressed(0, picture(MILLIMETRES), "16UC1; png compressed ")), METRES)
    with pytest.raises(SourceError, match="JPEG"):
        decode_depth(build.compressed(0, picture(GREY, "jpg"), "16UC1; jpeg compressed "))


def test_depth_that_is_no_measurement_becomes_zero():
    depth = np.array([[np.nan, np.inf, -np.inf, -1, 2]], np.float32)
    assert decode_depth(build.image(0, depth, "32FC1")).tolist() == [[0, 0, 0, 0, 2]]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from([picture, rvl]), st.integers(0, 1500), st.binary(max_size=2), st.integers(0, 2000))
def test_damaged_depth_is_decoded_or_refused(encode, at, noise, length):
    data = bytes(12) + encode(MILLIMETRES)
    message = build.compressed(0, (data[:at] + noise + data[at + len(noise) :])[:length], "16UC1; compressedDepth")
    try:
        assert decode_depth(message).dtype == np.float32
    except SourceError as error:
        assert str(error)


@pytest.mark.parametrize(
    ("data", "stamp"),
    [(GREY.tobytes(), {"secs": 3, "nsecs": 4}), (array.array("B", GREY.tobytes()), {"sec": 3, "nanosec": 4})],
)
def test_messages_of_rospy_and_rclpy(data, stamp):
    header = SimpleNamespace(stamp=SimpleNamespace(**stamp))
    message = SimpleNamespace(header=header, height=24, width=32, encoding="mono8", is_bigendian=0, step=32, data=data)
    assert np.array_equal(decode_image(message), GREY) and stamp_of(message) == 3_000_000_004
