#!/usr/bin/env python3
"""Write tests/reference/adapters: PEFT's adapters of reference cases, as cases themselves."""

import json
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
from make_cases import StayInFloat64, load, normal, set_up, valid_masks, write_json
from safetensors.torch import load_file, save_file

HERE = Path(__file__).resolve().parent
ADAPTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "bert": ("bert_classification", {"task_type": "SEQ_CLS"}),
    "bert_patterns": (
        "bert_classification",
        {
            "task_type": "SEQ_CLS",
            "target_modules": r".*\.(key|dense)",
            "rank_pattern": {"key": 1},
            "alpha_pattern": {r"layer\.1\..*dense": 11},
            "bias": "lora_only",
        },
    ),
    "deberta": ("deberta_classification", {"task_type": "SEQ_CLS", "use_rslora": True}),
    "deberta_v3": (
        "deberta_v3_token_classification",
        {"task_type": "TOKEN_CLS", "target_modules": ["key_proj", "value_proj"]},
    ),
    "t5": (
        "t5_v1_1_loss",
        {"task_type": "SEQ_2_SEQ_LM", "target_modules": ["q", "wo", "lm_head"]},
    ),
    "wav2vec2": (
        "wav2vec2_large_ctc",
        {"target_modules": ["q_proj", "projection"], "modules_to_save": ["lm_head"]},
    ),
}


def stored_name(name: str) -> str:
    for part in ["base_model.model.", "modules_to_save.", "default.", "base_layer."]:
        name = name.replace(part, "")
    return name


def write_adapter(folder: Path, case: str, settings: dict[str, Any]) -> None:
    base = HERE / "cases" / case
    config = peft.LoraConfig(r=3, lora_alpha=5, **settings)
    model = peft.get_peft_model(load(base), config)
    rng = np.random.default_rng(zlib.crc32(folder.name.encode()))
    trained = {name: x for name, x in sorted(model.named_parameters()) if x.requires_grad}
    for parameter in trained.values():
        parameter.data = 0.2 * normal(rng, *parameter.shape)
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    saved = json.loads((folder / "adapter_config.json").read_text())
    if isinstance(saved["target_modules"], list):
        saved["target_modules"].sort()
    saved["base_model_name_or_path"] = f"../../cases/{case}"
    write_json(folder / "adapter_config.json", saved)
    write_json(folder / "case.json", {"mode": "train"})

    inputs = load_file(shutil.copy(base / "inputs.safetensors", folder))
    with StayInFloat64():
        wide = {k: v.double() if v.is_floating_point() else v for k, v in inputs.items()}
        output = model.double()(**wide)
        output.loss.backward()
    results = {"loss": output.loss.detach(), "logits": output.logits.detach()}
    results |= {f"grad.{stored_name(name)}": x.grad for name, x in trained.items()}
    expected = {key: value.float().contiguous() for key, value in results.items()}
    expected |= valid_masks(model.get_base_model(), inputs, results)
    save_file(expected, folder / "expected.safetensors")


if __name__ == "__main__":
    set_up()
    torch.manual_seed(0)
    for name, recipe in ADAPTERS.items():
        write_adapter(HERE / "adapters" / name, *recipe)
