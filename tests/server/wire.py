"""A client written from the protocol's page alone. It shares no code with the server."""

import io
import struct
import subprocess
import sys

import msgpack
import numpy as np

SERVE = [sys.executable, "-m", "loopclosure", "serve"]


def array(values):
    return {"dtype": values.dtype.name, "shape": list(values.shape), "data": values.tobytes()}


def from_map(fields):
    if fields.keys() == {"dtype", "shape", "data"}:
        return np.frombuffer(fields["data"], fields["dtype"]).reshape(fields["shape"])
    return fields


def framed(body):
    return struct.pack("<I", len(body)) + body


def body(method, request=1, **arguments):
    return msgpack.packb({"request": request, "method": method, "arguments": arguments}, default=array)


def message(method, request=1, **arguments):
    return framed(body(method, request, **arguments))


def read(stream):
    prefix = stream.read(4)
    return msgpack.unpackb(stream.read(*struct.unpack("<I", prefix)), object_hook=from_map) if prefix else None


def read_all(data):
    stream = io.BytesIO(data)
    return list(iter(lambda: read(stream), None))


def replies_to(detector, *messages):
    return exchange(detector, messages)[1:]


def offered_by(detector):
    return exchange(detector, [])[0]["methods"]


def exchange(detector, messages):
    """With a server in this process."""
    from loopclosure.server.channel import Channel
    from loopclosure.server.requests import serve

    outgoing = io.BytesIO()
    serve(detector, Channel(io.BytesIO(b"".join(messages)), outgoing))
    return read_all(outgoing.getvalue())


def start(*flags, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*SERVE, *map(str, flags)], **pipes, **options)


def assert_same(got, expected, where="result"):
    """A decoded reply and the API's value, field by field. Times differ from run to run."""
    if hasattr(expected, "__dataclass_fields__") or hasattr(expected, "_asdict"):
        expected = expected._asdict() if hasattr(expected, "_asdict") else vars(expected)
    if isinstance(expected, dict):
        assert got.keys() == expected.keys(), where
        for name in expected.keys() - {"seconds"}:
            assert_same(got[name], expected[name], f"{where}.{name}")
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), where
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, where)
    elif isinstance(expected, np.ndarray) and not expected.size:
        assert not got.size, where
    elif isinstance(expected, str):
        assert got == expected, where
    else:
        np.testing.assert_equal(got, expected, where)
