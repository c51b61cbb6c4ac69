#!/usr/bin/env python3
"""Check on published models that PEFT loads encore's adapters, and encore loads PEFT's.

For each model, encore trains an adapter for a few steps. PEFT loads it, changes it, and saves it
again. The logits of both adapters, and of the merged folder, are compared with PEFT's in
float64, since on Wav2Vec2 its own float32 is about as far off as encore's.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from make_cases import set_up
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "cli"))
import tiny_jobs

# The class that PEFT needs, and its arguments for the new head.
MODELS: dict[str, tuple[str, dict[str, int]]] = {
    "google-bert/bert-base-uncased": ("AutoPeftModelForSequenceClassification", {"num_labels": 3}),
    "FacebookAI/roberta-base": ("AutoPeftModelForSequenceClassification", {"num_labels": 3}),
    "distilbert/distilbert-base-uncased": (
        "AutoPeftModelForSequenceClassification",
        {"num_labels": 3},
    ),
    "dslim/bert-base-NER": ("AutoPeftModelForTokenClassification", {}),
    "cross-encoder/nli-deberta-v3-xsmall": ("AutoPeftModelForSequenceClassification", {}),
    "google-t5/t5-small": ("AutoPeftModelForSeq2SeqLM", {}),
    "facebook/wav2vec2-base-960h": ("AutoPeftModel", {}),
}


def job(name: str, folder: Path) -> tuple[list[Any], dict[str, torch.Tensor]]:
    """The flags to train with, and an input."""
    if "wav2vec2" in name:
        clips = tiny_jobs.clips(folder, scale=16)
        return ["--data", clips], {"input_values": torch.randn(1, 8000)}
    ids = torch.randint(5, 1000, (2, 12))
    if "NER" in name:
        return ["--data", tiny_jobs.tags(folder)[1]], {"input_ids": ids}
    if "t5" in name:
        return ["--data", tiny_jobs.rewriting(folder)[1]], {"input_ids": ids, "labels": ids + 1}
    return ["--data", tiny_jobs.classes(folder)[1], "--new-head"], {"input_ids": ids}


def check(program: str, name: str, folder: Path) -> dict[str, float]:
    def encore(*arguments: Any) -> None:
        command = [program, *map(str, arguments)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    def logits_of(model: Path) -> torch.Tensor:
        (model / "case.json").write_text("{}")
        save_file(inputs, model / "inputs.safetensors")
        encore("dump", model, "--out", folder / "actual.safetensors")
        return load_file(folder / "actual.safetensors")["logits"]

    def error(one: torch.Tensor, other: torch.Tensor) -> float:
        return float((one - other).abs().max())

    flags, inputs = job(name, folder)
    wide = {key: x.double() if x.is_floating_point() else x for key, x in inputs.items()}
    ours, theirs, merged = (folder / part for part in ["ours", "theirs", "merged"])
    encore("train", name, *flags, "--lora", 4, "--steps", 3, "--batch", 2, "--out", ours)
    loader, options = MODELS[name]
    model = getattr(peft, loader).from_pretrained(ours, dtype=torch.float32, **options).eval()
    single = model(**inputs).logits
    logits = model.double()(**wide).logits
    errors = {"PEFT loads ours": error(logits_of(ours), logits)}
    encore("merge", ours, "--out", merged)
    architecture = json.loads((merged / "config.json").read_text())["architectures"][0]
    plain = getattr(transformers, architecture).from_pretrained(merged)
    errors["transformers loads the merged"] = error(plain(**inputs).logits, logits)

    for key, parameter in model.named_parameters():
        if "lora_B" in key:
            parameter.copy_(parameter.float() + 0.01 * torch.randn(parameter.shape))
    changed = model(**wide).logits
    assert error(changed, logits) > 1e-3
    model.float().save_pretrained(theirs)
    print(f"{name}: PEFT's own float32 is {error(single, logits):.1e} off")
    return errors | {"we load PEFT's": error(logits_of(theirs), changed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--program", default="build/encore")
    arguments = parser.parse_args()
    set_up()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    worst = 0.0
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            errors = check(arguments.program, name, Path(folder))
        worst = max(worst, *errors.values())
        print(*(f"  {what}: {value:.1e}" for what, value in errors.items()), sep="\n")
    sys.exit(worst > 1e-4)


if __name__ == "__main__":
    main()
