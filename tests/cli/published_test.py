"""Published models against transformers' results. Exits with 77 if the hub cannot be reached."""

import json
import os
import subprocess
import sys
import tempfile
import wave
from itertools import zip_longest
from pathlib import Path

REFERENCE = Path(__file__).parent.parent / "reference"
EXPECTED = json.loads((REFERENCE / "transcripts.json").read_text())
CLIPS = [Path(EXPECTED["folder"]) / name for name in EXPECTED["texts"]]
UNREACHABLE = ("HF_HUB_OFFLINE", "check the connection", "cannot be fetched")


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


def lines(*arguments):
    command = [os.environ["ENCORE"], *map(str, arguments), "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 1 and any(part in result.stderr for part in UNREACHABLE):
        skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def transcribe(*arguments):
    return [line["text"] for line in lines("transcribe", EXPECTED["model"], *arguments)]


def check_transcripts():
    expected = list(EXPECTED["texts"].values())
    for batch in (1, 2, 5):
        texts = transcribe(*CLIPS, "--batch", batch)
        assert texts == expected, texts
    pairs = zip(transcribe(*CLIPS, "--autocast=bf16"), expected, strict=True)
    words = [pair for a, b in pairs for pair in zip_longest(a.split(), b.split())]
    assert sum(a != b for a, b in words) <= 1, words


def check_windows(folder):
    """The five clips as one, cut into four windows, lose or gain hardly a word at the cuts."""
    with wave.open(str(folder / "all.wav"), "wb") as whole:
        whole.setparams((1, 2, 16000, 0, "NONE", ""))
        for path in CLIPS:
            with wave.open(str(path)) as clip:
                whole.writeframes(clip.readframes(clip.getnframes()))
    (folder / "all.csv").write_text(f"path,text\nall.wav,{' '.join(EXPECTED['texts'].values())}\n")
    found = lines("transcribe", EXPECTED["model"], "--data", folder / "all.csv", "--window", 8)
    assert found[-1]["wer"] <= 0.05, found


def check_generations():
    for case in json.loads((REFERENCE / "generations.json").read_text(encoding="utf-8")):
        prompts = [row.pop("prompt") for row in case["rows"]]
        for batch in (1, len(prompts)):
            flags = [f"--beams={case['beams']}", f"--max-new-tokens={case['max_new_tokens']}"]
            found = lines("generate", case["model"], *prompts, *flags, "--batch", batch)
            assert [{key: x[key] for key in ("text", "tokens")} for x in found] == case["rows"], (
                found
            )


def check_holds(actual, expected):
    if isinstance(expected, dict):
        for key, value in expected.items():
            check_holds(actual[key], value)
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            check_holds(*pair)
    else:
        assert abs(actual - expected) <= 1e-4, (actual, expected)


def check_predictions(table):
    for case in json.loads((REFERENCE / "predictions.json").read_text()):
        table.write_text("\n".join(map(json.dumps, case["rows"])))
        found = lines(case["command"], case["model"], "--data", table, "--batch", 3)
        check_holds(found, case["expected"])


def main():
    if not CLIPS[0].exists():
        skip("the package pocketsphinx-testdata is not installed")
    check_transcripts()
    with tempfile.TemporaryDirectory() as folder:
        check_windows(Path(folder))
        check_predictions(Path(folder) / "rows.jsonl")
    check_generations()


if __name__ == "__main__":
    main()
