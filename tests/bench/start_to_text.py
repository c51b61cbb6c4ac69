#!/usr/bin/env python3
"""Time a five-second clip from process start to text, in encore and in a Python script."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

EXPECTED = json.loads((Path(__file__).parent.parent / "reference/transcripts.json").read_text())
CLIP = str(Path(EXPECTED["folder"]) / "sense_and_sensibility_01_austen_64kb-0890.wav")
SCRIPT = """
import sys, wave, numpy, torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor
processor = Wav2Vec2Processor.from_pretrained(sys.argv[1])
model = Wav2Vec2ForCTC.from_pretrained(sys.argv[1])
with wave.open(sys.argv[2]) as file, torch.inference_mode():
    samples = numpy.frombuffer(file.readframes(file.getnframes()), numpy.int16) / 32768
    logits = model(**processor(samples, sampling_rate=16000, return_tensors="pt")).logits
print(processor.batch_decode(logits.argmax(-1))[0])
"""


def seconds_of(command: list[str]) -> float:
    start = time.perf_counter()
    result = subprocess.run(
        [*command, EXPECTED["model"], CLIP], capture_output=True, text=True, check=True
    )
    taken = time.perf_counter() - start
    if result.stdout.strip() != EXPECTED["texts"][Path(CLIP).name]:
        sys.exit(f"{command[0]} heard: {result.stdout}")
    return taken


def main(program: str) -> None:
    commands = [[program, "transcribe", "--device=cpu"], [sys.executable, "-c", SCRIPT]]
    rounds = [[seconds_of(command) for command in commands] for _ in range(4)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))  # the first may download
    print(f"start to text: {ours:.2f} s against {theirs:.2f} s, or {theirs / ours:.1f}×")


if __name__ == "__main__":
    main(sys.argv[1])
