#!/usr/bin/env python3
"""Write tests/reference/training: a tiny T5, its generations, and PyTorch's losses on tiny jobs."""

import json
import sys
import tempfile
import wave
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

OUT = Path(__file__).resolve().parent / "training"
sys.path.append(str(OUT.parent.parent / "cli"))
import tiny_jobs  # noqa: E402

STEPS, RATE, WARMUP = 20, 3e-3, 4


def make_writer() -> None:
    sizes = {"d_model": 8, "d_kv": 4, "num_heads": 2, "d_ff": 12, "num_layers": 1}
    config = transformers.T5Config(
        vocab_size=200, dropout_rate=0.0, decoder_start_token_id=0, initializer_factor=2.0, **sizes
    )
    torch.manual_seed(3)
    transformers.T5ForConditionalGeneration(config).save_pretrained(OUT / "writer")


def samples_of(path: Path) -> Any:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768


def padded_labels(tokenizer: Any, texts: list[str]) -> torch.Tensor:
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    return batch.input_ids.masked_fill(batch.attention_mask == 0, -100)


def ids_of(model: Any, labels: list[str]) -> torch.Tensor:
    ids = {name: i for i, name in model.config.id2label.items()}
    return torch.tensor([ids[label] for label in labels])


def tagged_batch(model: Any, tokenizer: Any) -> dict[str, torch.Tensor]:
    """A word's first token has its tag."""
    words = [words for words, _ in tiny_jobs.SENTENCES]
    batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
    labels = torch.full_like(batch.input_ids, -100)
    for row, (_, tags) in enumerate(tiny_jobs.SENTENCES):
        firsts = [batch.word_to_tokens(row, word).start for word in range(len(tags))]
        labels[row, firsts] = ids_of(model, tags)
    return dict(batch) | {"labels": labels}


def load(job: str, folder: Path) -> tuple[Any, dict[str, torch.Tensor]]:
    """The model, and the whole table as one batch."""
    if job in ("speech", "clip_classes"):
        clips = [samples_of(path) for path in sorted(folder.parent.glob("*.wav"))]
        extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
        batch = dict(extractor(clips, sampling_rate=16000, padding=True, return_tensors="pt"))
        kind = "CTC" if job == "speech" else "AudioClassification"
        model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder)
        model.freeze_feature_encoder()
        if job == "clip_classes":
            return model, batch | {"labels": ids_of(model, tiny_jobs.CLIP_LABELS)}
        tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
        texts = [text.upper() for text in tiny_jobs.TRANSCRIPTS]
        return model, batch | {"labels": padded_labels(tokenizer, texts)}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if job == "tags":
        model = transformers.AutoModelForTokenClassification.from_pretrained(folder)
        return model, tagged_batch(model, tokenizer)
    batch = dict(tokenizer(tiny_jobs.TEXTS, padding=True, return_tensors="pt"))
    if job == "rewriting":
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
        return model, batch | {"labels": padded_labels(tokenizer, tiny_jobs.TARGETS)}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    if job == "sets":
        names = model.config.id2label.values()
        flags = [[float(name in json.loads(cell)) for name in names] for cell in tiny_jobs.SETS]
        return model, batch | {"labels": torch.tensor(flags)}
    return model, batch | {"labels": ids_of(model, tiny_jobs.LABELS)}


def losses(model: Any, batch: dict[str, torch.Tensor]) -> list[float]:
    parameters = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=RATE)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min((i + 1) / WARMUP, 1))
    found = []
    for _ in range(STEPS):
        loss = model.train()(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        found.append(round(loss.item(), 6))
    return found


def generations(folder: Path) -> dict[int, list[dict[str, Any]]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    found: dict[int, list[dict[str, Any]]] = {1: [], 3: []}
    for beams, rows in found.items():
        for prompt in tiny_jobs.TEXTS:
            inputs = tokenizer(prompt, return_tensors="pt")
            settings = {"num_beams": beams, "max_new_tokens": 6, "no_repeat_ngram_size": 1}
            (tokens,) = model.generate(**inputs, **settings)
            text = tokenizer.decode(tokens, skip_special_tokens=True)
            rows.append({"text": text, "tokens": tokens[1:].tolist()})
    return found


def main() -> None:
    torch.set_num_threads(1)
    make_writer()
    expected: dict[str, Any] = {"lr": RATE, "warmup": WARMUP}
    with tempfile.TemporaryDirectory() as scratch:
        for job in tiny_jobs.JOBS | tiny_jobs.FURTHER_JOBS:
            folder, _ = tiny_jobs.lay_out(job, Path(scratch))
            expected[job] = losses(*load(job, folder))
        expected["generations"] = generations(Path(scratch) / "writer")
    (OUT / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
