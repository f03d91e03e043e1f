"""The container of every file: a NumPy archive with a JSON header."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from dgl_bayes_gsl.io.atomic import replacing, writable

FORMAT = 3
_LIBRARY = "dgl-bayes-gsl"

FilePath: TypeAlias = str | os.PathLike[str]

# What zipfile, NumPy and json raise on bytes that are not what they should be.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError),
    *(ValueError, KeyError, TypeError, RuntimeError, OverflowError),
)
# That of deflate, in case a user has compressed the archive.
_BEST_COMPRESSION = 1032


class Contents(NamedTuple):
    """What a file holds, as its own ``format`` has it."""

    format: int
    options: dict[str, Any]
    state: dict[str, Any]


def write(path: FilePath, kind: str, options: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    """Replace the file at ``path`` in one step, or leave it as it was.

    ``options`` and ``state`` may nest tensors, numbers, strings, None, lists, tuples and dicts.
    """
    path = writable(path)
    arrays: dict[str, Any] = {}
    header = {
        "library": _LIBRARY,
        "format": FORMAT,
        "kind": kind,
        "options": _encode(options, arrays, "options"),
        "state": _encode(state, arrays, "state"),
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(path) as file:
        np.savez(file, **arrays)


def read(path: FilePath, kind: str) -> Contents:
    """The contents of a file of this ``kind``, with tensors on the CPU."""
    damaged = f"{path} is truncated or damaged. Save it again, or restore a copy."
    foreign = f"{path} was not written by {_LIBRARY}. Pass a file that its save or fit wrote."
    with open(path, "rb") as file:
        if not b"PK\3\4".startswith(file.read(4)):
            raise ValueError(foreign)
        file.seek(0)
        try:
            arrays = _Arrays(file)
            header = json.loads(arrays.take("header").tobytes()) if arrays.has_header else None
        except _DAMAGE as error:
            raise ValueError(damaged) from error
        if not isinstance(header, dict) or header.get("library") != _LIBRARY:
            raise ValueError(foreign)
        if type(header.get("format")) is not int or header["format"] < 1:
            raise ValueError(damaged)
        if header["format"] > FORMAT:
            raise ValueError(
                f"{path} has format {header.get('format')}, newer than the format {FORMAT} that "
                f"this version reads. Upgrade {_LIBRARY}."
            )
        if header.get("kind") != kind:
            raise ValueError(f"{path} holds a {header.get('kind')}, not a {kind}.")
        try:
            contents = Contents(*(_decode(header[key], arrays) for key in Contents._fields))
        except _DAMAGE as error:
            raise ValueError(damaged) from error
    if not (isinstance(contents.options, dict) and isinstance(contents.state, dict)):
        raise ValueError(damaged)
    return contents


class _Arrays:
    """An archive's arrays. NumPy's own reader allocates whatever size one of them claims."""

    def __init__(self, file: BinaryIO) -> None:
        self._zip, self._size = zipfile.ZipFile(file), os.fstat(file.fileno()).st_size
        self._unread = {member.filename: member for member in self._zip.infolist()}
        self.has_header = "header.npy" in self._unread

    def take(self, name: str) -> np.ndarray:
        """Each is there once, so a header cannot multiply a file's size."""
        member = self._unread.pop(f"{name}.npy")
        ratio = 1 if member.compress_type == zipfile.ZIP_STORED else _BEST_COMPRESSION
        with self._zip.open(member) as part:
            is_first = npy.read_magic(part) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, _, dtype = read_header(part)
            size = math.prod(shape) * max(dtype.itemsize, 1)
            if not part.tell() + size == member.file_size <= ratio * self._size:
                raise ValueError(f"The array {name} does not have the size that it claims.")
            part.seek(0)
            return npy.read_array(part, allow_pickle=False)


def _encode(value: Any, arrays: dict[str, Any], name: str) -> Any:
    """``value`` for JSON, with its tensors put into ``arrays``."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Tensor) and value.layout == torch.strided:
        key = str(len(arrays))
        # NumPy has no bfloat16, and float32 holds it exactly.
        arrays[key] = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        return {"tensor": key, "dtype": str(value.dtype).removeprefix("torch.")}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays, name) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, Mapping):
        return {"dict": [_encode([key, item], arrays, str(key)) for key, item in value.items()]}
    raise TypeError(
        f"{name} is a {type(value).__name__}, which cannot be saved. Only dense tensors, numbers, "
        "strings, and lists, tuples and dicts of them can."
    )


def _decode(value: Any, arrays: _Arrays) -> Any:
    if isinstance(value, list):
        return [_decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        # The copy has torch's alignment, on which a product's rounding can depend.
        return torch.tensor(arrays.take(value["tensor"]), dtype=vars(torch)[value["dtype"]])
    if "tuple" in value:
        return tuple(_decode(value["tuple"], arrays))
    return dict(_decode(value["dict"], arrays))
