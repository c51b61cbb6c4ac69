"""Writes the PyTorch checkpoints in this folder.

Run with torch and safetensors installed: python make_files.py
"""

import argparse
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from safetensors.torch import load_file, save_file

HERE = Path(__file__).resolve().parent
MODEL = HERE.parent.parent / "reference/cases/wav2vec2_old_names/model.safetensors"


def save(name: str, value: Any, protocol: int = 2) -> None:
    is_zip = not name.startswith("old_")
    torch.save(value, HERE / name, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)


def repack(source: str, target: str, compression: int) -> None:
    """Packs an archive again, with its sizes and offsets in zip64 fields."""
    with (
        mock.patch("zipfile.ZIP64_LIMIT", 0),
        zipfile.ZipFile(HERE / source) as old,
        zipfile.ZipFile(HERE / target, "w") as new,
    ):
        new.comment = b"a comment"
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), old.read(name), compression)


def views() -> dict[str, Any]:
    base = torch.arange(24.0).reshape(2, 3, 4)
    tensors: Any = OrderedDict(
        base=base,
        tied=base,
        row=base[1, 2],
        permuted=base.permute(2, 0, 1),
        stepped=base[:, 1:, 1::2],
        expanded=base[1, :, :1].expand(2, 3, 5),
        scalar=base[1, 1, 1],
        empty=torch.zeros(0, 3),
        parameter=torch.nn.Parameter(-base[0]),
    )
    for name in ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float64"]:
        tensors[name] = base[0].to(getattr(torch, name)).T[1:]
    tensors._metadata = OrderedDict({"": {"version": 1}})
    return tensors


def main() -> None:
    for form in ["zip", "old"]:
        save(f"{form}_model.bin", OrderedDict(load_file(MODEL)))

    marked = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    marked._is_hf_initialized = True  # as transformers marks what it has loaded
    save("zip_parameters.bin", {"weight": marked})

    tensors = views()
    dense = {name: x.detach().contiguous().clone() for name, x in tensors.items()}
    save_file(dense, HERE / "views.safetensors")
    lightning = {
        "epoch": 3,
        "numbers": [-1, 70_000, 2**40, 2**80, 0.5, None, True],
        "optimizer_states": [{"state": {0: {"step": torch.tensor(7, dtype=torch.int16)}}}],
        "state_dict": tensors,
    }
    for form in ["zip", "old"]:
        save(f"{form}_views.bin", tensors)
        save(f"{form}_lightning.ckpt", lightning | {"more": ({1}, b"bytes")}, protocol=5)
        save(f"{form}_global.bin", {"x": torch.ones(1), "args": argparse.Namespace()})
        lacking = {name: torch.ones(3).to(getattr(torch, name)) for name in ["int16", "uint16"]}
        save(f"{form}_types.bin", lacking | {"x": torch.ones(2), "note": "text"}, protocol=4)
    repack("zip_views.bin", "zip64_views.bin", zipfile.ZIP_STORED)
    repack("zip_types.bin", "compressed.bin", zipfile.ZIP_DEFLATED)
    save("old_huge.bin", {"x": torch.ones(1).expand(2**40)})
    save("old_negated.bin", {"x": torch._neg_view(torch.ones(2))})
    save("old_nested.bin", {"model": {"x": torch.ones(2)}})


if __name__ == "__main__":
    main()
