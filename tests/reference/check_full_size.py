#!/usr/bin/env python3
"""Compare `encore dump` with transformers on random models of published sizes."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import make_cases
from make_cases import Case, audio, given, join, targets, text

HERE = Path(__file__).resolve().parent
DROPOUTS = ["hidden_dropout", "activation_dropout", "attention_dropout", "final_dropout"]
DROPOUTS += ["hidden_dropout_prob", "attention_probs_dropout_prob", "feat_proj_dropout"]
# The rows are long enough for distances to be clipped and bucketed.
INPUTS = {
    "deberta-base": join(text(530, 41), given(labels=[1, 0])),
    "deberta-v3-small": join(text(530, 41), given(labels=[1, 0])),
    # One row, since transformers lets padding into the group norm.
    "sew-d-tiny": join(audio(96000), targets(30)),
}


def main(program: str) -> None:
    make_cases.set_up()
    make_cases.randomise = lambda model, rng, case: None  # transformers' own initialisation
    for name, inputs in INPUTS.items():
        config = json.loads((HERE.parent / "bench/workloads" / name / "config.json").read_text())
        config |= dict.fromkeys([*DROPOUTS, "mask_time_prob"], 0.0)
        del config["model_type"]
        case = Case(name, config.pop("architectures")[0], config, inputs)
        with tempfile.TemporaryDirectory() as scratch:
            folder, actual = Path(scratch) / name, Path(scratch) / "actual.safetensors"
            make_cases.write_case(case, folder, 0)
            subprocess.run([program, "dump", folder, "--out", actual, "--json"], check=True)
            compare: list[str | Path] = [sys.executable, HERE / "compare.py", folder, actual]
            result = subprocess.run(compare, capture_output=True, text=True, check=False)
            print(name, result.stdout.splitlines()[-1], flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
