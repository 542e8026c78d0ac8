"""The server gives what the Python API does, and an error for anything else."""

import io
import random
import struct
import threading
import tracemalloc
from functools import wraps

import msgpack
import numpy as np
import pytest

from loopclosure import BackgroundDetector, Features, LoopDetector
from loopclosure.server.channel import MAX_MESSAGE_BYTES, Channel
from loopclosure.server.requests import serve
from tests.server.wire import array, assert_same, body, framed, message, offered_by, read_all, replies_to

STATUS = message("status", 99)
REVISIT = [*range(0, 24, 2), *range(40, 76, 4), *range(78, 96, 2)]


def features(seed=0, count=30):
    random = np.random.default_rng(seed)
    points, descriptors = random.uniform(0, 400, (count, 2)), random.integers(0, 256, (count, 32), np.uint8)
    return {"points": points, "descriptors": descriptors, "image_size": [640, 480]}


def shifted(x):
    pose = np.eye(4)
    pose[0, 3] = x
    return pose


@pytest.fixture(scope="module")
def detector(laps):
    with LoopDetector(camera=laps.camera) as detector:
        yield detector


def test_every_reply_equals_the_python_result(laps, lap_images):
    odometry = laps.odometry()
    calls = [
        ("add", {"frame": lap_images[i], "id": i, "stamp_ns": int(laps.stamps_ns[i]), "odometry": odometry[i]})
        for i in REVISIT
    ]
    for _, arguments in calls[:12]:
        arguments["depth"] = laps.depth(arguments["id"])
    calls += [
        ("flush", {}),
        ("name_place", {"name": "dock", "ids": [4, 6, 8]}),
        ("remove", {"id": 40}),
        ("query", {"frame": lap_images[7], "near": odometry[7][:3, 3], "radius": 3}),
        ("localize", {"frame": lap_images[5], "covisible": np.array([20])}),
        ("extract", {"image": np.dstack([lap_images[0]] * 3), "mask": lap_images[0] > 90}),
        ("find_place", {"name": "dock"}),
        ("features", {"id": 2}),
        ("trajectory", {}),
    ]
    with LoopDetector(camera=laps.camera) as served, LoopDetector(camera=laps.camera) as direct:
        replies = replies_to(served, *(message(name, n, **arguments) for n, (name, arguments) in enumerate(calls)))
        for number, (reply, (name, arguments)) in enumerate(zip(replies, calls, strict=True)):
            assert_same(reply, {"request": number, "result": getattr(direct, name)(**arguments)}, name)
    assert any(loop["pose_kind"] == "metric" for reply in replies[: len(REVISIT)] for loop in reply["result"]["loops"])


def test_own_features_poses_places_and_status(tmp_path):
    with LoopDetector(map=tmp_path / "map") as detector:
        replies = replies_to(
            detector,
            *(message("add", frame=features(id), id=id, depth=None, candidates=[1, [0, 2]]) for id in (5, 2**62)),
            message("set_poses", ids=np.array([5, 2**62]), poses=np.array([shifted(1), shifted(2)])),
            message("set_poses", ids=[5], poses=[shifted(3).tolist()], session=0),
            message("name_place", name="Küche", ids=[5]),
            *map(message, ("trajectory", "places", "status", "close", "status")),
        )
        *_, trajectory, places, status, loops = (reply["result"] for reply in replies)
        assert trajectory["poses"][:, 0, 3].tolist() == [3, 2] and loops == [] and len(replies) == 9
        assert [(place["name"], place["keyframes"]) for place in places] == [("Küche", [[0, 5]]), (None, [[0, 2**62]])]
        assert (status["keyframes"], status["session"], status["read_only"]) == (2, 0, False)
        LoopDetector(map=tmp_path / "map").close()


def test_a_background_request_holds_up_no_keyframe(monkeypatch):
    detector, went_on = LoopDetector(), threading.Event()
    monkeypatch.setattr(detector, "optimise", lambda: went_on.wait(30))
    monkeypatch.setattr(detector, "trajectory", went_on.set)
    slow = framed(msgpack.packb({"request": 1, "method": "optimise", "background": True}))
    replies = replies_to(
        detector, slow, message("add", 2, frame=features()), message("trajectory", 3), message("close")
    )
    assert replies[0]["request"] == 2 and {"request": 1, "result": True} in replies[1:3]


def test_a_reset_outlives_a_refused_keyframe():
    frames = [(features(0), False), (np.zeros(3), True), (features(2), False), (features(3), False)]
    messages = [
        message("add", frame=frame, odometry=shifted(n / 10), odometry_reset=reset)
        for n, (frame, reset) in enumerate(frames)
    ]
    origins = [reply["result"]["origin"] for reply in replies_to(LoopDetector(), *messages) if "result" in reply]
    assert origins == [0, 1, 1]


def test_after_a_lost_keyframe_the_covariance_of_part_of_the_step_is_left_out(monkeypatch):
    detector, given = LoopDetector(), []

    @wraps(add := detector.add)
    def noting(*arguments, **keywords):
        given.append("odometry_covariance" in keywords)
        return add(*arguments, **keywords)

    monkeypatch.setattr(detector, "add", noting)
    steps = [{"id": id, "odometry": shifted(n), "odometry_covariance": np.eye(6)} for n, id in enumerate((0, 0, 1, 2))]
    replies_to(detector, *(message("add", frame=features(), **step) for step in steps))
    with BackgroundDetector(detector, on_error=lambda error: None) as worker:
        for step in steps:
            worker.submit(Features(**features()), **(step | {"id": step["id"] + 10}))
    assert given == [True, True, False, True] * 2


def image(**changes):
    return body("add", frame=array(np.zeros((4, 6), np.uint8)) | changes)


BAD = {
    "middle of a value": b"",
    "not MessagePack": b"\xc1",
    "ends in the middle": body("status")[:-1],
    "extra data": body("status") + b"\0",
    "must be a map": msgpack.packb([1, "status"]),
    "keys must be text": msgpack.packb({b"method": "status"}),
    "only once": b"\x82" + (msgpack.packb("method") + msgpack.packb("flush")) * 2,
    "utf-8": b"\xa1\xff",
    "nested at most": b"\x91" * 5000 + b"\0",
    "8 deep": body("add", frame=[[[[[[[[[[0]]]]]]]]]]),
    "max_array_len": body("add", covisible=[0] * 20_000),
    "at most 100,000 values": body("add", frame=[[[]] * 16_000] * 7),
    "max_str_len": body("x" * 5000),
    "request must be an integer": body("status", "one"),
    "no field 'params'": msgpack.packb({"method": "status", "params": {}}),
    "method must be text": msgpack.packb({}),
    "no method '__init__'": body("__init__"),
    "in the background": msgpack.packb({"method": "add", "background": True}),
    "no argument 'near'": body("add", frame=features(), near=[0, 0, 0]),
    "needs the argument frame": body("add"),
    "needs the argument descriptors": body("add", frame={"points": []}),
    "bare bytes": body("add", frame=b"pixels"),
    "exactly dtype, shape and data": image(order="F"),
    "dtype must be one of": image(dtype="object"),
    "shape must be": image(shape=[-4, -6]),
    r"under 2\^31": image(shape=[0, 2**63], data=b""),
    "needs 1,600,000,000 bytes": image(shape=[40_000, 40_000]),
    "different integers": body("set_poses", ids=[1, 1], poses=np.zeros((2, 4, 4))),
    "each of the 2 ids": body("set_poses", ids=[1, 2], poses=np.zeros((1, 4, 4))),
    "no keyframe with id 7": body("remove", id=7),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_message_is_named_and_the_next_is_served(detector, cause):
    refusal, status = replies_to(detector, framed(BAD[cause]), STATUS)
    assert cause.replace("\\", "") in refusal["error"]["message"]
    assert refusal["error"]["type"] in ("ProtocolError", "InputError")
    assert (status["request"], status["result"]["keyframes"]) == (99, 0)


@pytest.mark.parametrize("kept", [1, 3, 4, 9])
def test_a_cut_stream_gets_a_last_error(detector, kept):
    status, refusal = replies_to(detector, STATUS, STATUS[:kept])
    assert "result" in status and "the stream ended" in refusal["error"]["message"]


@pytest.mark.parametrize(
    "claim",
    [
        struct.pack("<I", MAX_MESSAGE_BYTES) + b"\0",
        struct.pack("<I", 2**32 - 1) + b"\0",
        framed(b"\xc6\x7f\xff\xff\xff"),
        framed(b"\xdc\x40\x00" * 1000),
        framed(image(shape=[40_000, 40_000])),
    ],
    ids=["length", "longest", "bytes", "lists", "shape"],
)
def test_no_room_is_made_on_the_word_of_a_length(detector, claim):
    outgoing = io.BytesIO()
    tracemalloc.start()
    serve(detector, Channel(io.BufferedReader(io.BytesIO(claim)), outgoing))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert read_all(outgoing.getvalue())[1]["error"]["type"] == "ProtocolError" and peak < 8 * 2**20


def test_an_oversized_message_is_refused_unread_and_then_skipped(detector, tmp_path):
    with (tmp_path / "requests").open("w+b") as incoming:
        incoming.write(struct.pack("<I", MAX_MESSAGE_BYTES + 1))
        incoming.seek(MAX_MESSAGE_BYTES + 1, io.SEEK_CUR)
        incoming.write(STATUS)
        incoming.seek(0)
        positions = []

        class Watching(io.BytesIO):
            def flush(self):
                positions.append(incoming.tell())

        serve(detector, Channel(incoming, outgoing := Watching()))
    _, refusal, status = read_all(outgoing.getvalue())
    assert "over the limit" in refusal["error"]["message"] and status["request"] == 99 and positions[1] == 4


def mutated(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        at, count = random.randrange(len(data) + 1), random.randint(0, 6)
        marker = bytes([random.randrange(0xC0, 0xE0)])
        data[at : at + random.choice([0, 1, count])] = random.choice(
            [b"", marker, random.randbytes(count), b"\xff" * 4]
        )
    return bytes(data)


ODD_VALUES = [
    *(None, True, -1, 0, 3, 2**64 - 1, -(2**63), 0.5, float("nan"), float("inf"), "", "a\0", b"", [], {}, [[]], [None]),
    *(
        [1, 2],
        [[1, 2], 3],
        [0.5, "x", 1],
        msgpack.ExtType(1, b""),
        msgpack.Timestamp(0),
        [features(), None],
        features(),
    ),
    *(
        np.zeros(shape, dtype)
        for shape in (0, 3, (0, 5), (4, 4), (6, 6), (1, 1, 1, 1))
        for dtype in ("?", "u1", "f2", "i8")
    ),
    *(np.full(shape, value) for shape in (3, (4, 4), (6, 6), (2, 5), (3, 4)) for value in (np.nan, 1e300, -1.0)),
]


def valid_calls():
    frame = features(count=2)
    content = {"frame": frame, "odometry": np.eye(4), "covisible": [1], "points3d": np.ones((2, 3), np.float32)}
    return {
        **dict.fromkeys(("add", "query", "localize"), content),
        **dict.fromkeys(("flush", "trajectory", "places", "status"), {}),  # noqa: RUF024
        **dict.fromkeys(("features", "remove"), {"id": 0}),  # noqa: RUF024
        "extract": {"image": np.zeros((4, 4), np.uint8)},
        "name_place": {"name": "dock", "ids": [0]},
        "find_place": {"name": "dock"},
        "set_poses": {"ids": [0], "poses": np.eye(4)[None]},
    }


def assert_only_clear_errors(camera, bodies):
    with LoopDetector(camera=camera) as detector:
        *replies, status = replies_to(detector, *map(framed, bodies), STATUS)
    assert len(replies) == len(bodies) and "result" in status and any("result" in reply for reply in replies)
    errors = [(reply["error"], sent) for reply, sent in zip(replies, bodies, strict=True) if "error" in reply]
    assert [(error, sent[-80:]) for error, sent in errors if error["type"] == "InternalError"] == []


def test_seeded_mutations_of_the_bytes_each_get_one_clear_reply(laps):
    chance, valid = random.Random(0), [body(name, **arguments) for name, arguments in valid_calls().items()]
    assert_only_clear_errors(laps.camera, [mutated(chance.choice(valid), chance) for _ in range(6000)])


def test_odd_values_for_every_argument_each_get_one_clear_reply(laps, detector):
    offered = offered_by(detector)
    bodies = [
        body(name, **(arguments | {argument: value}))
        for name, arguments in valid_calls().items()
        for argument in offered[name]
        for value in ODD_VALUES
    ]
    bodies += [body("query", frame=features() | {name: value}) for name in features() for value in ODD_VALUES]
    assert_only_clear_errors(laps.camera, bodies)
