#!/usr/bin/env python3
"""Print, as JSON, what transformers hears in each LibriVox clip of pocketsphinx-testdata, alone."""

import json
from pathlib import Path

import soundfile
import torch
import transformers

MODEL = "facebook/wav2vec2-base-960h"
CLIPS = Path("/usr/share/pocketsphinx/test/data/librivox")


def main() -> None:
    processor = transformers.Wav2Vec2Processor.from_pretrained(MODEL)
    model = transformers.Wav2Vec2ForCTC.from_pretrained(MODEL).eval()
    texts = {}
    for clip in sorted(CLIPS.glob("*.wav")):
        samples, rate = soundfile.read(clip, dtype="float32")
        with torch.inference_mode():
            logits = model(**processor(samples, sampling_rate=rate, return_tensors="pt")).logits
        texts[clip.name] = processor.batch_decode(logits.argmax(-1))[0]
    print(json.dumps({"model": MODEL, "folder": str(CLIPS), "texts": texts}, indent=2))


if __name__ == "__main__":
    main()
