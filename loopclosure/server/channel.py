"""Messages on a byte stream, each after its length, and the two kinds of stream."""

from __future__ import annotations

import os
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from loopclosure.errors import OutputError
from loopclosure.server.codec import ProtocolError, encode

MAX_MESSAGE_BYTES = 128 * 2**20
_LENGTH = struct.Struct("<I")
_CHUNK_BYTES = 4 * 2**20


class Channel:
    """One thread receives, and any may send."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sending = threading.Lock()
        self._refused_bytes = 0

    def receive(self) -> bytes | None:
        """The next message's body, or None once the client has gone."""
        for _ in self._chunks(self._refused_bytes):
            pass
        self._refused_bytes = 0
        prefix = b"".join(self._chunks(_LENGTH.size))
        if not prefix:
            return None
        if len(prefix) < _LENGTH.size:
            raise ProtocolError("the stream ended inside a message's length")
        (length,) = _LENGTH.unpack(prefix)
        if length > MAX_MESSAGE_BYTES:
            self._refused_bytes = length
            raise ProtocolError(f"a message of {length:,} bytes is over the limit of {MAX_MESSAGE_BYTES:,}")
        body = b"".join(self._chunks(length))
        if len(body) < length:
            raise ProtocolError(f"the stream ended after {len(body):,} of a message's {length:,} bytes")
        return body

    def send(self, message: Any) -> None:
        body = encode(message)
        # A client that has gone reads no reply, but the keyframes that it sent before are still stored.
        with self._sending, suppress(ConnectionError):
            self._outgoing.write(_LENGTH.pack(len(body)) + body)
            self._outgoing.flush()

    def close(self) -> None:
        self._incoming.close()
        with suppress(ConnectionError):
            self._outgoing.close()

    def _chunks(self, count: int) -> Iterator[bytes]:
        """Up to `count` bytes. Memory is taken as they arrive, and not on the word of a length."""
        with suppress(ConnectionError):
            while count and (chunk := self._incoming.read(min(count, _CHUNK_BYTES))):
                count -= len(chunk)
                yield chunk


def standard_streams() -> Channel:
    """Take standard input and output for good. What any library prints from now on goes to standard error."""
    channel = _on_descriptors(0, 1)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return channel


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """A Unix socket that only its owner can open. Its file lasts as long as the block."""
    if not hasattr(socket, "AF_UNIX"):
        raise OutputError("this system has no Unix sockets; leave out --socket to use standard input and output")
    if _is_abandoned(path):
        path.unlink()
    if os.path.lexists(path):
        raise OutputError(f"{path} is {'in use by another server' if path.is_socket() else 'already there'}")
    with socket.socket(socket.AF_UNIX) as listener:
        umask = os.umask(0o177)
        try:
            listener.bind(os.fspath(path))
        except OSError as error:
            raise OutputError(f"cannot make the socket {path}: {error.strerror or error}") from error
        finally:
            os.umask(umask)
        try:
            listener.listen(1)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def first_client(listener: socket.socket) -> Channel:
    with listener.accept()[0] as connection:
        # Not `makefile`, which writes in Python: a signal just after a write would have that reply sent again.
        return _on_descriptors(connection.fileno(), connection.fileno())


def _on_descriptors(incoming: int, outgoing: int) -> Channel:
    return Channel(os.fdopen(os.dup(incoming), "rb"), os.fdopen(os.dup(outgoing), "wb"))


def _is_abandoned(path: Path) -> bool:
    """Whether a killed server left this socket. A live one refuses a datagram for its type, and never notices."""
    if not path.is_socket():
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe, suppress(OSError):
        try:
            probe.connect(os.fspath(path))
        except ConnectionRefusedError:
            return True
    return False
