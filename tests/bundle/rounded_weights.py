"""Rounds a published T5 until it fits in the bundle, and widens it again on the other machine.

Each row of a matrix becomes whole multiples of a step in proportion to its RMS, and those are
Huffman-coded. The result is a poorer model, but one that still writes real sentences.
"""

import json
import pickle
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

ROUNDED = "rounded.pickle"
Arrays = Mapping[str, np.ndarray]


def round_rows(matrix: np.ndarray, bits: float) -> tuple[bytes, bytes]:
    # A Gaussian that is rounded to this step has an entropy of about `bits`.
    steps = np.sqrt(np.square(matrix).mean(1, keepdims=True)) * 4.13 / 2**bits
    steps = np.maximum(steps, np.abs(matrix).max(1, keepdims=True) / 127).astype("<f4")
    multiples = np.rint(matrix / np.maximum(steps, 1e-30)).astype(np.int8)
    coder = zlib.compressobj(memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    return steps.tobytes(), coder.compress(multiples.tobytes()) + coder.flush()


def shrink(weights: Arrays, tokens: list[int], bits: float) -> bytes:
    """Of the embedding only the rows of `tokens` are kept, finely. The others become the mean."""
    embedding = weights["shared.weight"]
    kept = {**weights, "shared.weight": np.vstack([embedding[tokens], embedding.mean(0)])}
    entries = {}
    for name, array in kept.items():
        if array.ndim == 2 and array.shape[1] >= 256:
            entries[name] = (
                array.shape,
                *round_rows(array, 6 if name == "shared.weight" else bits),
            )
        else:
            entries[name] = (array.shape, array.astype("<f4").tobytes(), b"")
    return pickle.dumps((len(embedding), tokens, entries))


def widen(packed: bytes) -> dict[str, np.ndarray]:
    vocabulary, tokens, entries = pickle.loads(packed)
    weights = {}
    for name, (shape, floats, coded) in entries.items():
        values = np.frombuffer(floats, "<f4")
        if coded:
            values = np.frombuffer(zlib.decompress(coded), np.int8).reshape(shape) * values[:, None]
        weights[name] = values.reshape(shape)
    rows = np.full(vocabulary, len(tokens))
    rows[tokens] = np.arange(len(tokens))
    weights["shared.weight"] = weights["shared.weight"][rows]
    return weights


def expand(folder: Path) -> None:
    """Makes `folder` a model folder, if it is not one yet."""
    if (folder / "model.safetensors").exists():
        return
    weights = widen((folder / ROUNDED).read_bytes())
    header, at = {}, 0
    for name, array in weights.items():
        header[name] = {
            "dtype": "F32",
            "shape": array.shape,
            "data_offsets": [at, at + array.nbytes],
        }
        at += array.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "partial").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for array in weights.values():
            file.write(array.tobytes())
    (folder / "partial").rename(folder / "model.safetensors")
