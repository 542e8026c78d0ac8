"""The one way in which kernels are compiled, and the machine instructions that Numba lacks."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir

# Numba imports `coverage` if it can, and then fails on the old one that Ubuntu's ROS tools bring. So it is hidden,
# unless kernel coverage is asked for, and other modules take Numba's names from this one.
_coverage = sys.modules.get("coverage")
try:
    if not os.environ.get("NUMBA_JIT_COVERAGE"):
        sys.modules["coverage"] = None  # type: ignore[assignment]
    import numba as numba
    from numba.core import cgutils as cgutils
    from numba.core import event
    from numba.extending import intrinsic as intrinsic
    from numba.extending import overload as overload
finally:
    if _coverage is not None:
        sys.modules["coverage"] = _coverage
    elif sys.modules.get("coverage") is None:
        sys.modules.pop("coverage", None)

Function = TypeVar("Function", bound=Callable[..., Any])

logger = logging.getLogger(__name__)

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _compile(function: Function, **options: Any) -> Function:
    try:
        return numba.njit(function, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # Neither the package folder nor home can hold the cache.
        return numba.njit(function, **_OPTIONS, **options)


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL and cache on disk."""
    return _compile(function, nogil=True)


def brief_kernel(function: Function) -> Function:
    """A kernel of a few microseconds. It keeps the GIL, since getting it back from another thread takes longer."""
    return _compile(function)


def float_kernel(function: Function) -> Function:
    """A kernel that may reorder floating-point sums, so that they vectorise."""
    return _compile(function, nogil=True, fastmath={"reassoc", "contract", "nsz"})


def inline(function: Function) -> Function:
    """A small helper that only kernels call."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


class _Announcer(event.Listener):
    has_spoken = False

    def on_start(self, _event: event.Event) -> None:
        if not _Announcer.has_spoken:
            _Announcer.has_spoken = True
            logger.info("Compiling kernels for this CPU; they are cached for later runs (see `loopclosure warmup`).")

    def on_end(self, _event: event.Event) -> None:
        pass


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Log, once, if the block has to compile a kernel rather than load it from the cache."""
    with event.install_listener("numba:compile", _Announcer()):
        yield


@intrinsic
def _popcount(_typing: Any, value: Any) -> Any:
    return value(value), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@intrinsic
def _prefetch(_typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        call = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(call, [address, cgutils.int32_t(0), cgutils.int32_t(3), cgutils.int32_t(1)])

    return numba.void(array, index), emit


@intrinsic
def _trailing_zeros(_typing: Any, value: Any) -> Any:
    return value(value), lambda _context, builder, _signature, args: builder.cttz(args[0], cgutils.false_bit)


def vector_pointer(builder: Any, data: Any, start: Any, kind: Any) -> Any:
    """For intrinsics: element `start` of `data` as the address of a vector, which LLVM splits to fit the CPU."""
    start = cgutils.intp_t(start) if isinstance(start, int) else start
    return builder.bitcast(builder.gep(data, [start]), kind.as_pointer())


def vector_splat(builder: Any, value: Any, count: int) -> Any:
    """For intrinsics: a vector of `count` copies."""
    empty = ir.VectorType(value.type, count)(ir.Undefined)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, count)([0] * count))


def vector_call(builder: Any, name: str, *vectors: Any, result: Any = None) -> Any:
    """For intrinsics: call `llvm.<name>` on integer vectors."""
    kind = vectors[0].type
    signature = ir.FunctionType(result or kind, [kind] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{kind.count}{kind.element}")
    return builder.call(function, vectors)


def load_bytes(context: Any, builder: Any, array_type: Any, array: Any, start: Any, count: int) -> Any:
    """For intrinsics: `count` bytes of a flat uint8 array as one vector."""
    data = context.make_array(array_type)(context, builder, array).data
    return builder.load(vector_pointer(builder, data, start, ir.VectorType(ir.IntType(8), count)), align=1)


@intrinsic
def _less_bits(_typing: Any, array: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (load_bytes(context, builder, signature.args[0], args[0], start, 64) for start in args[1:])
        return builder.bitcast(builder.icmp_unsigned("<", left, right), ir.IntType(64))

    return numba.uint64(array, numba.int64, numba.int64), emit


@intrinsic
def _differing_bits(_typing: Any, query: Any, start: Any, mask_start: Any, stored: Any, offset: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        own, theirs = (context.make_array(signature.args[i])(context, builder, args[i]).data for i in (0, 3))
        octets = ir.VectorType(ir.IntType(8), 64)
        counts = cgutils.alloca_once_value(builder, octets([0] * 64))
        with cgutils.for_range_slice(builder, cgutils.intp_t(0), args[5], cgutils.intp_t(8)) as (word, _):
            first, mask, second = (
                builder.load(vector_pointer(builder, data, builder.add(at, word), octets), align=8)
                for data, at in ((own, args[1]), (own, args[2]), (theirs, args[4]))
            )
            differing = vector_call(builder, "ctpop", builder.and_(builder.xor(first, second), mask))
            builder.store(builder.add(builder.load(counts), differing), counts)
        wide = builder.zext(builder.load(counts), ir.VectorType(cgutils.int32_t, 64))
        return vector_call(builder, "vector.reduce.add", wide, result=cgutils.int32_t)

    return numba.int32(query, numba.int64, numba.int64, stored, numba.int64, numba.int64), emit


int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
"""Widens a small integer before arithmetic. Around a constant argument, it saves compiling the callee once more."""

less_bits: Callable[[Any, Any, Any], Any] = _less_bits
"""Bit i of the result is `array[first + i] < array[second + i]`, for 64 bytes."""

differing_bits: Callable[[Any, int, int, Any, int, int], int] = _differing_bits
"""The bits of `(query[start:] ^ stored[offset:]) & query[mask_start:]`, over `count` uint64: 8, 16 and so on to 248.

The arrays are C-contiguous, and counted as if they were flat.
"""

trailing_zeros: Callable[[Any], Any] = _trailing_zeros
"""The position of the lowest set bit."""

popcount: Callable[[Any], Any] = _popcount
"""The number of set bits, in the argument's own integer type."""

prefetch: Callable[[Any, Any], None] = _prefetch
"""Start loading element `index` of a C-contiguous array, counted as if it were flat."""
