"""Calls encore's ops from Python, through bridge.cpp."""

import ctypes
import json
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

# In the order of encore's DType.
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
FRESH, USED = b"dltensor", b"used_dltensor"
CAPSULES = ctypes.pythonapi
CAPSULES.PyCapsule_GetPointer.restype = ctypes.c_void_p
CAPSULES.PyCapsule_New.restype = ctypes.py_object


class Refused(Exception):
    """encore gave an error."""


class Absent(Exception):
    """The sample needs an argument or a dtype that encore does not have."""


@dataclass(frozen=True)
class Handle:
    """One of encore's tensors."""

    number: int

    @property
    def shape(self) -> list[int]:
        return encore.shape(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[encore.dtype(self)]

    def to_torch(self) -> torch.Tensor:
        pointer = ctypes.c_void_p(encore.library.encore_export(ctypes.c_size_t(self.number)))
        return torch.from_dlpack(CAPSULES.PyCapsule_New(pointer, FRESH, None))


def from_torch(x: torch.Tensor) -> Handle:
    """It shares the memory, and so keeps the strides."""
    encoded(x.dtype)
    if x.ndim > 8:
        raise Absent("more than 8 dimensions")
    capsule = ctypes.py_object(torch.utils.dlpack.to_dlpack(x.detach()))
    pointer = ctypes.c_void_p(CAPSULES.PyCapsule_GetPointer(capsule, FRESH))
    CAPSULES.PyCapsule_SetName(capsule, USED)
    return Handle(encore.library.encore_import(pointer))


def encoded(value: Any) -> Any:
    if isinstance(value, Handle):
        return {"tensor": value.number}
    if isinstance(value, complex):
        raise Absent("another dtype")
    if isinstance(value, float):
        return {"float": repr(value)}
    if isinstance(value, torch.dtype):
        if value not in DTYPES:
            raise Absent("another dtype")
        return DTYPES.index(value)
    if isinstance(value, dict):
        return {key: encoded(item) for key, item in value.items()}
    return [encoded(item) for item in value] if isinstance(value, list | tuple) else value


class Encore:
    """Any attribute is the op of that name, which takes all its arguments in order."""

    def load(self, path: str) -> None:
        self.library = ctypes.PyDLL(path)
        self.library.encore_call.restype = ctypes.c_char_p
        self.library.encore_export.restype = ctypes.c_void_p

    def __getattr__(self, name: str) -> Any:
        return partial(self.call, name)

    def call(self, name: str, *arguments: Any) -> Any:
        reply = json.loads(
            self.library.encore_call(name.encode(), json.dumps(encoded(arguments)).encode()),
            object_hook=lambda item: Handle(item["tensor"]) if "tensor" in item else item,
        )
        if "fault" in reply:
            raise RuntimeError(f"{name}{arguments}: {reply['fault']}")
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]


encore = Encore()
