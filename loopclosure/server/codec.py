"""Between the API's values and MessagePack. Nothing here knows a method or a field, so new ones pass through."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from operator import attrgetter
from typing import Any

import msgpack
import numpy as np

from loopclosure.errors import LoopClosureError

# One byte of a message can become a Python object of sixty, so the size limit alone does not bound memory.
MAX_LIST_LENGTH = 16_384
MAX_VALUES = 100_000
MAX_TEXT_BYTES = 4096
MAX_DEPTH = 8
MAX_DIMENSIONS = 4
DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64"),
    )
}
_DTYPE_NAMES = {np.dtype(name): name for name in DTYPES}
_MAX_ELEMENTS = 2**31
_SHORT_LIST = 32


class ProtocolError(LoopClosureError):
    """A message is malformed, cut short or too large."""


def encode(message: Any) -> bytes:
    # Strict types send named tuples and enums to `_plain`. A file's name in an error need not be Unicode.
    return msgpack.packb(message, default=_plain, strict_types=True, unicode_errors="backslashreplace")


def decode(body: bytes) -> Any:
    """The plain lists, maps and scalars of a message."""
    with suppress(ValueError):
        return _unpacked(body, _SHORT_LIST)
    try:
        # Room for a long list is made only once skipping, which builds nothing, has shown that its items are there.
        scanner = msgpack.Unpacker(max_buffer_size=len(body) + 1, read_size=len(body) + 1)
        scanner.feed(body)
        scanner.skip()
        return _unpacked(body, MAX_LIST_LENGTH)
    except msgpack.OutOfData:
        raise ProtocolError("the message ends in the middle of a value") from None
    except msgpack.StackError:
        raise _too_deep() from None
    except msgpack.FormatError:
        raise ProtocolError("the message is not MessagePack") from None
    except ValueError as error:
        raise ProtocolError(f"the message cannot be read: {error}") from None


def _unpacked(body: bytes, longest_list: int) -> Any:
    values = 0

    def counted(container: Any) -> Any:
        nonlocal values
        values += len(container) + 1
        if values > MAX_VALUES:
            raise ProtocolError(f"a message may hold at most {MAX_VALUES:,} values; send many numbers as an array")
        return container

    def unique(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
        if len(fields := dict(counted(pairs))) < len(pairs) or not all(isinstance(key, str) for key in fields):
            raise ProtocolError("a map's keys must be text, and each may be given only once")
        return fields

    limits = {"max_str_len": MAX_TEXT_BYTES, "max_array_len": longest_list, "max_map_len": longest_list}
    return msgpack.unpackb(body, list_hook=counted, object_pairs_hook=unique, max_ext_len=0, **limits)


def with_arrays(value: Any, name: str, depth: int = 0) -> Any:
    """A decoded value, in which each map that describes an array has become one. `name` is for errors."""
    if depth > MAX_DEPTH:
        raise _too_deep()
    if isinstance(value, dict):
        if value.keys() & {"dtype", "shape", "data"}:
            return _array(value, name)
        return {key: with_arrays(item, f"{name}.{key}", depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [with_arrays(item, name, depth + 1) for item in value]
    if isinstance(value, bytes | msgpack.ExtType):
        raise ProtocolError(f"{name} is bare bytes; an array is a map of dtype, shape and data")
    return value


def _too_deep() -> ProtocolError:
    return ProtocolError(f"an argument may be nested at most {MAX_DEPTH} deep")


def _array(fields: dict[str, Any], name: str) -> np.ndarray:
    if fields.keys() != {"dtype", "shape", "data"}:
        raise ProtocolError(f"{name}: an array is a map of exactly dtype, shape and data")
    dtype, shape, data = fields["dtype"], fields["shape"], fields["data"]
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise ProtocolError(f"{name}: dtype must be one of {', '.join(DTYPES)}")
    if not (
        isinstance(shape, list)
        and 0 < len(shape) <= MAX_DIMENSIONS
        and all(type(side) is int and side >= 0 for side in shape)
        and math.prod(filter(None, shape)) < _MAX_ELEMENTS
    ):
        raise ProtocolError(f"{name}: shape must be 1 to {MAX_DIMENSIONS} sizes, with a product under 2^31")
    size = math.prod(shape) * DTYPES[dtype].itemsize
    if not isinstance(data, bytes) or len(data) != size:
        given = f"{len(data):,}" if isinstance(data, bytes) else type(data).__name__
        raise ProtocolError(f"{name}: {dtype} of shape {shape} needs {size:,} bytes of type bin as data, not {given}")
    # The copy is writable and aligned: the kernels would be compiled a second time for any other array.
    return np.frombuffer(data, DTYPES[dtype]).reshape(shape).astype(dtype)


def _plain(value: Any) -> Any:
    kind: type = type(value)
    return _converter(kind)(value)


@cache
def _converter(kind: type[Any]) -> Callable[[Any], Any]:
    """Chosen once for each type, since a result holds dozens of small records."""
    if issubclass(kind, np.ndarray):
        return _array_fields
    if dataclasses.is_dataclass(kind):
        return vars
    if issubclass(kind, tuple):
        return getattr(kind, "_asdict", list)
    if issubclass(kind, Enum):
        return attrgetter("value")
    if issubclass(kind, np.generic):
        return kind.item
    if issubclass(kind, Mapping):
        return dict
    raise TypeError(f"{kind.__name__} has no form in the protocol")


def _array_fields(array: np.ndarray) -> dict[str, Any]:
    dtype = _DTYPE_NAMES[array.dtype]
    return {"dtype": dtype, "shape": list(array.shape), "data": array.astype(DTYPES[dtype], copy=False).tobytes()}
