"""A server without a detector, which stalls, refuses or dies on cue, and keeps its requests in a file."""

import os
import signal
import struct
import sys
import time
from pathlib import Path

import msgpack

STALLING, REFUSED, FATAL = 1000, 1001, 1002


def send(message):
    body = msgpack.packb(message)
    sys.stdout.buffer.write(struct.pack("<I", len(body)) + body)
    sys.stdout.buffer.flush()


send({"protocol": 1, "max_message_bytes": 10**7, "read_only": False, "a later field": 0})
with Path("requests").open("wb", buffering=0) as log:
    while prefix := sys.stdin.buffer.read(4):
        body = sys.stdin.buffer.read(*struct.unpack("<I", prefix))
        log.write(prefix + body)
        request = msgpack.unpackb(body)
        id = request["arguments"].get("id")
        while id == STALLING and not Path("go").exists():
            time.sleep(0.01)
        if id == FATAL:
            os.kill(os.getpid(), signal.SIGKILL)
        outcome = {"result": [] if request["method"] == "close" else {"id": id, "a later field": 0}}
        if id == REFUSED:
            outcome = {"error": {"type": "InputError", "message": "refused"}}
        send({"request": request["request"]} | outcome)
