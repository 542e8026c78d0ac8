"""Video that is recorded a packet a message."""

import functools
import itertools
import sys

import cv2
import numpy as np
import pytest

from loopclosure.errors import MissingExtraError, SourceError
from loopclosure.sources import open_source, video_decoder, video_packets
from loopclosure.sources.messages import decode_pixels
from tests.sources import bagging
from tests.sources.bagging import EPOCH, SECOND, forget_definitions, messages_for, read_all, scenery, write_bag

PICTURES = [scenery(number, (64, 64)) for number in range(15)]
LABELS = {"libx264": "h264", "libx265": "h265", "libvpx-vp9": "vp9"}


@functools.cache
def packets(encoder="libx264", reorder=False):
    return tuple(bagging.video_packets(PICTURES, encoder, reorder))


def shown(image):
    errors = [cv2.absdiff(image, picture).mean() for picture in PICTURES]
    assert min(errors) < 4
    return int(np.argmin(errors))


def message(build, kind, stamp, data, label):
    header, data = build.header(stamp, "optical"), np.frombuffer(data, np.uint8)
    if kind == "ffmpeg":
        fields = "std_msgs/Header header;int32 width;int32 height;string encoding;uint64 pts;uint8 flags"
        make = build.define("ffmpeg_image_transport_msgs/FFMPEGPacket", fields + ";bool is_bigendian;uint8[] data")
        return make(header, 64, 64, label, 0, 0, False, data)
    if kind == "foxglove":
        fields = "builtin_interfaces/Time timestamp;string frame_id;uint8[] data;string format"
        return build.define("foxglove_msgs/CompressedVideo", fields)(header.stamp, "optical", data, label)
    return build.compressed(stamp, data, label)


def video_bag(folder, numbered_packets, kind="compressed", label="h264", container="mcap", more=()):
    build = messages_for(container)
    entries = [
        (f"/camera/image_raw/{kind}", EPOCH + at * SECOND, message(build, kind, EPOCH + number * SECOND, data, label))
        for at, (number, data) in enumerate(numbered_packets)
    ]
    return write_bag(folder, container, [*entries, *more])


def timeline(frames):
    return [(frame.position, (frame.stamp_ns - EPOCH) // SECOND, shown(frame.image)) for frame in frames]


def straight(*ranges):
    return [(number, number, number) for numbers in ranges for number in numbers]


@pytest.mark.parametrize(
    ("encoder", "kind", "label", "container"),
    [
        ("libx264", "compressed", "h264", "ros1"),
        ("libx264", "compressed", "", "mcap"),
        ("libx264", "ffmpeg", "h264;yuv420p;bgr8;rgb8", "sqlite3"),
        ("libx265", "ffmpeg", "libx264", "mcap"),
        ("libx265", "foxglove", "h265", "sqlite3"),
        ("libvpx-vp9", "foxglove", "vp9", "ros1"),
        ("libvpx", "ffmpeg", "libvpx", "mcap"),
        ("libsvtav1", "foxglove", "av1", "mcap"),
    ],
)
def test_each_codec_in_each_message(encoder, kind, label, container, tmp_path):
    path = video_bag(tmp_path, packets(encoder), kind, label, container)
    source, frames = read_all(forget_definitions(path) if container == "sqlite3" else path)
    assert timeline(frames) == straight(range(15))
    assert not source.notes


@pytest.mark.parametrize("encoder", LABELS)
def test_a_recording_that_starts_between_key_frames(encoder, tmp_path):
    source, frames = read_all(video_bag(tmp_path, packets(encoder)[1:], label=LABELS[encoder]))
    assert timeline(frames) == [(number - 1, number, number) for number in range(5, 15)]
    assert source.skipped == 4
    assert "first key frame" in source.skipped_frames[0][1]


@pytest.mark.parametrize(
    ("encoder", "damage"),
    [
        *itertools.product(LABELS, [lambda data: data[:7], lambda data: b"", lambda data: b"\7" * 99]),
        ("libx264", lambda data: data[: len(data) // 2]),
    ],
)
def test_damage_costs_the_frames_up_to_the_next_key_frame(encoder, damage, tmp_path):
    damaged = [(number, damage(data) if number == 7 else data) for number, data in packets(encoder)]
    source, frames = read_all(video_bag(tmp_path, damaged, label=LABELS[encoder]))
    assert timeline(frames) == straight(range(7), range(10, 15))
    assert [position for position, _ in source.skipped_frames] == [7, 8, 9]


@pytest.mark.parametrize("encoder", ["libx264", "libx265"])
@pytest.mark.parametrize("has_own_stamps", [True, False])
def test_reordered_frames_come_in_the_order_of_time(encoder, has_own_stamps, tmp_path):
    coded = packets(encoder, reorder=True)
    assert [number for number, _ in coded] != list(range(15))
    coded = coded if has_own_stamps else list(enumerate(data for _, data in coded))
    assert timeline(read_all(video_bag(tmp_path / "whole", coded))[1]) == straight(range(15))
    late = timeline(read_all(video_bag(tmp_path / "late", coded[1:]))[1])
    assert [(stamp, number) for _, stamp, number in late] == [(number, number) for number in range(5, 15)]


def test_parameter_sets_that_come_once_and_alone(tmp_path):
    def split(data):
        at = data.index(b"\0\0\1\x65") if b"\0\0\1\x65" in data else 0
        return data[:at], data[at:]

    bare = [(number, split(data)[1] if number != 2 else b"") for number, data in packets()]
    frames = read_all(video_bag(tmp_path, [(0, split(packets()[0][1])[0]), *bare]))[1]
    assert timeline(frames) == [(number + 1, number, number) for number in (0, 1, *range(5, 15))]


def test_a_key_frame_that_is_cut_after_its_parameter_sets(tmp_path):
    cut = [(number, data[: data.index(b"\0\0\1\x65")] if number == 5 else data) for number, data in packets()]
    assert timeline(read_all(video_bag(tmp_path, cut))[1]) == straight(range(5), range(10, 15))


def test_a_lost_message_costs_the_frames_up_to_the_next_key_frame():
    stream, build = video_packets.VideoStream(), messages_for()
    messages = [SourceError("lost") if n == 7 else build.compressed(n, data, "h264") for n, data in packets()]
    frames = [frame for message in messages for frame in stream.push(message)] + stream.finish()
    assert [shown(decode_pixels(frames[number])) for number in (6, 10)] == [6, 10]
    with pytest.raises(SourceError, match="lost or damaged"):
        decode_pixels(frames[9])


def test_a_frame_from_the_middle_needs_no_decoding_from_the_start(tmp_path, monkeypatch):
    fed, feed = [], video_decoder.PacketDecoder.feed
    with open_source(video_bag(tmp_path, list(packets()) * 20)) as source:
        monkeypatch.setattr(video_decoder.PacketDecoder, "feed", lambda *arguments: fed.append(feed(*arguments)))
        assert [shown(frame.image) for frame in source.fetch([18, 283])] == [3, 13]
    assert len(fed) < 60


@pytest.mark.parametrize(("reorder", "ready"), [(False, 30), (True, 14)])
def test_live_only_a_stream_that_reorders_is_held_back(reorder, ready):
    stream, build, seen = video_packets.VideoStream(is_live=True), messages_for(), []
    for lap in range(2):
        for number, data in packets(reorder=reorder):
            frames = stream.push(build.compressed((15 * lap + number) * SECOND, data, "h264"))
            seen += [(frame.header.stamp.sec, shown(decode_pixels(frame))) for frame in frames]
    assert seen == [(second, second % 15) for second in range(ready)]


def test_the_size_limit_holds_inside_the_decoder(tmp_path, monkeypatch):
    monkeypatch.setitem(video_decoder._OPTIONS, "max_pixels", "4000")
    monkeypatch.setattr("loopclosure.sources.pixels.MAX_PIXELS", 4000)
    with pytest.raises(SourceError, match="64x64 image is beyond the limit"):
        open_source(video_bag(tmp_path, packets()))


def test_without_the_extra_only_a_video_that_is_needed_fails(tmp_path, monkeypatch):
    alone = video_bag(tmp_path / "alone", packets(), "ffmpeg")
    beside = video_bag(tmp_path / "beside", packets(), "ffmpeg", more=bagging.camera_entries("mcap", range(15)))
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(MissingExtraError, match=r'pip install "loopclosure\[video\]"'):
        open_source(alone)
    assert read_all(beside)[0].description["topic"] == "/camera/image_raw"
