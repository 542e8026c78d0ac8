"""DINOv2, a vision transformer, run in NumPy: one descriptor for each patch of an image."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from loopclosure.errors import ModelError
from loopclosure.features.learned_weights import read_weights
from loopclosure.jit import float_kernel

GRID = 16
"""Patches along each side. Every image is stretched to this square, so that none of it is cut off."""

_HEAD_LENGTH = 64
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class _Affine(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        result = rows @ self.weight
        result += self.bias
        return result

    def after(self, scale: np.ndarray, shift: np.ndarray) -> _Affine:
        return _Affine(np.ascontiguousarray(self.weight * scale[:, None]), self.bias + shift @ self.weight)

    def times(self, scale: np.ndarray | np.float32) -> _Affine:
        return _Affine(np.ascontiguousarray(self.weight * scale), self.bias * scale)


class _Block(NamedTuple):
    """One transformer layer, with its norms' and layer scales' factors folded into the matrices."""

    query: _Affine
    key: _Affine
    value: _Affine
    merge: _Affine
    expand: _Affine
    contract: _Affine


class Network:
    """A DINOv2 model, from weights named as in the `transformers` library. Thread-safe."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        try:
            self._read_embedding(weights)
            depth = 1 + max(int(name.split(".")[2]) for name in weights if name.startswith("encoder.layer."))
            self._blocks = [_read_block(weights, f"encoder.layer.{layer}.") for layer in range(depth)]
            self._scale, self._shift = weights["layernorm.weight"], weights["layernorm.bias"]
            finite = np.isfinite(self.tokens(np.zeros((1, 1), np.uint8))).all()
        except (KeyError, ValueError, IndexError, cv2.error) as error:
            raise ModelError(f"these are not the weights of a DINOv2 network (at {error})") from error
        if not finite:
            raise ModelError("the network's weights are damaged: its output is not finite")
        self.length = len(self._scale)
        self.fingerprint = zlib.crc32(weights["embeddings.cls_token"].tobytes() + self._scale.tobytes())

    @property
    def mark(self) -> bytes:
        """What a map keeps beside the tokens, to tell whose they are: their format's number and the fingerprint."""
        return struct.pack("<BI", 1, self.fingerprint)

    @classmethod
    def load(cls, folder: str | Path | None = None) -> Network:
        """The network in `folder`, or DINOv2-small from the Hugging Face hub."""
        return cls(read_weights(folder))

    def tokens(self, grey: np.ndarray) -> np.ndarray:
        """The class token, then the GRID x GRID patch tokens, row by row."""
        square = cv2.resize(grey, (GRID * self._patch,) * 2, interpolation=cv2.INTER_AREA)
        patches = square.reshape(GRID, self._patch, GRID, self._patch).swapaxes(1, 2).reshape(GRID * GRID, -1)
        tokens = self._start.copy()
        tokens[1:] += self._embed(patches.astype(np.float32))
        for block in self._blocks:
            tokens += _attend(block, _standardised(tokens))
            tokens += block.contract(_gelu(block.expand(_standardised(tokens))))
        return _standardised(tokens) * self._scale + self._shift

    def _read_embedding(self, weights: Mapping[str, np.ndarray]) -> None:
        filters = weights["embeddings.patch_embeddings.projection.weight"]
        length, _, self._patch, _ = filters.shape
        # A grey image has three equal channels, so the filters and the input's normalisation fold into one matrix.
        filters = filters.reshape(length, 3, -1) / _DEVIATION[:, None]
        bias = weights["embeddings.patch_embeddings.projection.bias"] - filters.sum(axis=2) @ _MEAN
        self._embed = _Affine(np.ascontiguousarray(filters.sum(axis=1).T / 255), bias)
        positions = weights["embeddings.position_embeddings"][0]
        side = round((len(positions) - 1) ** 0.5)
        planes = positions[1:].T.reshape(length, side, side)
        resized = np.array([cv2.resize(plane, (GRID, GRID), interpolation=cv2.INTER_CUBIC) for plane in planes])
        first = weights["embeddings.cls_token"][0] + positions[0]
        self._start = np.ascontiguousarray(np.vstack((first, resized.reshape(length, -1).T)))


def _read_block(weights: Mapping[str, np.ndarray], prefix: str) -> _Block:
    def affine(name: str) -> _Affine:
        return _Affine(weights[f"{prefix}{name}.weight"].T, weights[f"{prefix}{name}.bias"])

    first, second = affine("norm1"), affine("norm2")
    return _Block(
        affine("attention.attention.query").after(*first).times(np.float32(_HEAD_LENGTH**-0.5)),
        affine("attention.attention.key").after(*first),
        affine("attention.attention.value").after(*first),
        affine("attention.output.dense").times(weights[f"{prefix}layer_scale1.lambda1"]),
        affine("mlp.fc1").after(*second),
        affine("mlp.fc2").times(weights[f"{prefix}layer_scale2.lambda1"]),
    )


def _attend(block: _Block, tokens: np.ndarray) -> np.ndarray:
    queries, keys, values = block.query(tokens), block.key(tokens), block.value(tokens)
    for start in range(0, tokens.shape[1], _HEAD_LENGTH):
        head = np.s_[:, start : start + _HEAD_LENGTH]
        attention = keys[head] @ queries[head].T
        attention -= attention.max(axis=0)
        # Below this, exp gives denormal numbers, which are slow to multiply.
        np.exp(np.maximum(attention, -60, out=attention), out=attention)
        values[head] = attention.T @ values[head] / attention.sum(axis=0)[:, None]
    return block.merge(values)


@float_kernel
def _standardised(rows: np.ndarray) -> np.ndarray:
    result = np.empty_like(rows)
    length = np.float32(rows.shape[1])
    for i in range(len(rows)):
        row, out = rows[i], result[i]
        mean, variance = np.float32(0), np.float32(0)
        for k in range(len(row)):
            mean += row[k]
        mean /= length
        for k in range(len(row)):
            variance += (row[k] - mean) * (row[k] - mean)
        scale = np.float32(1 / np.sqrt(variance / length + 1e-6))
        for k in range(len(row)):
            out[k] = (row[k] - mean) * scale
    return result


# erfc(z) = polynomial(z)^-16 to 3e-7 (Abramowitz and Stegun, 7.1.28), highest power first. It needs no exp.
_ERFC = tuple(map(np.float32, (4.30638e-5, 2.765672e-4, 1.520143e-4, 0.0092705272, 0.0422820123, 0.0705230784, 1)))


@float_kernel
def _gelu(rows: np.ndarray) -> np.ndarray:
    a, b, c, d, e, f, one = _ERFC
    for i in range(len(rows)):
        row = rows[i]
        for k in range(len(row)):
            size = min(abs(row[k]), np.float32(8))
            z = size * np.float32(0.5**0.5)
            tail = one / ((((((a * z + b) * z + c) * z + d) * z + e) * z + f) * z + one)
            for _ in range(4):
                tail *= tail
            row[k] = max(row[k], np.float32(0)) - np.float32(0.5) * size * tail
    return rows
