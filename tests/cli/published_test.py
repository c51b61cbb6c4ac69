"""A published model on real speech, against transformers' transcripts. Exits with 77 if offline."""

import json
import os
import subprocess
import sys
from itertools import zip_longest
from pathlib import Path

EXPECTED = json.loads((Path(__file__).parent.parent / "reference/transcripts.json").read_text())
CLIPS = [Path(EXPECTED["folder"]) / name for name in EXPECTED["texts"]]
UNREACHABLE = ("HF_HUB_OFFLINE", "check the connection", "cannot be fetched")


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def main():
    if not CLIPS[0].exists():
        skip("the package pocketsphinx-testdata is not installed")
    for flags in (["--batch=1"], ["--batch=2"], ["--batch=5"], ["--autocast=bf16"]):
        command = [os.environ["ENCORE"], "transcribe", EXPECTED["model"], *CLIPS, "--json"]
        command += flags
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 1 and any(part in result.stderr for part in UNREACHABLE):
            skip(result.stderr.strip())
        assert result.returncode == 0, result.stderr
        texts = [json.loads(line)["text"] for line in result.stdout.splitlines()]
        if flags == ["--autocast=bf16"]:
            pairs = zip(texts, EXPECTED["texts"].values(), strict=True)
            words = [pair for a, b in pairs for pair in zip_longest(a.split(), b.split())]
            assert sum(a != b for a, b in words) <= 1, texts
        else:
            assert texts == list(EXPECTED["texts"].values()), texts


if __name__ == "__main__":
    main()
