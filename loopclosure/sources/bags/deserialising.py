"""From a record's bytes to a message: ROS 1, CDR, protobuf or JSON."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import zstandard

from loopclosure.errors import SourceError, import_extra
from loopclosure.sources.bags.storage import ZSTD_MAGIC, Topic, check_length, decompress
from loopclosure.sources.message_types import definition_of, type_name
from loopclosure.sources.pixels import MAX_MESSAGE_BYTES

Deserialiser = Callable[[Any], Any]

_DEPTH_UNITS_BYTES = 4  # The RealSense SDK appends a float to sensor_msgs/Image.
_MAX_DEFINITION_BYTES = 2**17


def is_readable(topic: Topic) -> bool:
    """Of the types in the table, only Foxglove's exist outside ROS."""
    is_foxglove = topic.type.startswith("foxglove.")
    return topic.serialisation in (("protobuf", "json") if is_foxglove else ("ros1", "cdr"))


def deserialised(topic: Topic, data: bytes | memoryview) -> Any:
    """Raises `SourceError`."""
    try:
        if topic.serialisation == "cdr" and data[:4] == ZSTD_MAGIC:
            size = zstandard.frame_content_size(data)
            check_length(size, MAX_MESSAGE_BYTES, "message")
            data = decompress(bytes(data), "zstd", size if size >= 0 else MAX_MESSAGE_BYTES)
    except zstandard.ZstdError:
        raise SourceError("the message's zstd data is damaged") from None
    deserialise, faults = _deserialiser(topic.serialisation, topic.type, topic.definition)
    try:
        return deserialise(data)
    except faults:
        raise SourceError(f"the message is not a whole {topic.kind}") from None


@lru_cache(256)
def _deserialiser(serialisation: str, type: str, definition: bytes) -> tuple[Deserialiser, tuple[Any, ...]]:
    """The function, and what it raises for a damaged message."""
    if serialisation == "json":
        return _from_json, (ValueError, TypeError, RecursionError)
    if serialisation == "protobuf":
        return _protobuf(type, definition)
    return _ros(serialisation, type, definition)


def _from_json(data: bytes | memoryview) -> Any:
    message = json.loads(bytes(data), object_hook=lambda fields: SimpleNamespace(**fields))
    if hasattr(message, "data"):
        message.data = base64.b64decode(message.data)
    return message


def _protobuf(type: str, definition: bytes) -> tuple[Deserialiser, tuple[Any, ...]]:
    factory = import_extra("mcap_protobuf.decoder", "protobuf").DecoderFactory()
    from google.protobuf.message import DecodeError
    from mcap.exceptions import McapError
    from mcap.records import Schema

    try:
        decode = factory.decoder_for("protobuf", Schema(id=1, name=type, encoding="protobuf", data=definition))
    except (DecodeError, McapError, KeyError, TypeError, RecursionError):
        raise SourceError(f"the bag's definition of {type} is damaged") from None
    return lambda data: decode(bytes(data)), (DecodeError,)


def _ros(serialisation: str, type: str, definition: bytes) -> tuple[Deserialiser, tuple[Any, ...]]:
    """The standard types are the same in every distribution. Others have changed, so the bag's definition counts."""
    from rosbags.serde import SerdeError
    from rosbags.typesys import Stores, TypesysError, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if serialisation == "ros1" else Stores.ROS2_HUMBLE)
    name = f"{type.partition('/')[0]}/msg/{type.rpartition('/')[2]}"
    if name not in store.fielddefs:
        try:
            types = get_types_from_msg(definition[:_MAX_DEFINITION_BYTES].decode(errors="replace"), name)
        except (TypesysError, RecursionError):
            types = {}
        if not any(types.get(name, ())):
            name = type_name(type).replace("/", "/msg/")
            types = get_types_from_msg(definition_of(type), name)
        try:
            store.register({key: value for key, value in types.items() if key not in store.fielddefs})
        except (TypesysError, SyntaxError):
            raise SourceError(f"the bag's definition of {type} is damaged") from None
    deserialise = store.deserialize_ros1 if serialisation == "ros1" else store.deserialize_cdr

    def read(data: bytes | memoryview) -> Any:
        try:
            return deserialise(memoryview(data), name)
        except SerdeError:
            if (serialisation, name) != ("ros1", "sensor_msgs/msg/Image"):
                raise
            return deserialise(memoryview(data)[:-_DEPTH_UNITS_BYTES], name)

    return read, (SerdeError, TypesysError, IndexError, KeyError, RecursionError)
