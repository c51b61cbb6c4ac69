"""Writes fixtures.json: model folders, and what transformers computes from them.

Run with transformers 5 installed: python make_fixtures.py [--sequences N] [--out FILE]
"""

import argparse
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import transformers  # type: ignore[import-not-found, unused-ignore]

Files = dict[str, Any]

WAVEFORM = [0.5, -1.0, 0.0, 0.25, 0.125]
QUIET_WAVEFORM = [1e-4, -2e-4, 3e-4]


def numbered(*tokens: str) -> dict[str, int]:
    return {token: i for i, token in enumerate(tokens)}


def write_folder(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content), encoding="utf-8")


def saved(vocabulary: Files, **settings: Any) -> Files:
    """The files that transformers saves for a processor with these settings."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_folder(folder, {"vocab.json": vocabulary})
        tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", **settings)
        tokenizer.add_tokens(["<noise>"])
        extractor = transformers.Wav2Vec2FeatureExtractor(
            sampling_rate=8000, do_normalize="target_lang" not in settings
        )
        transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
        return {f.name: json.loads(f.read_bytes()) for f in sorted(folder.iterdir())}


def folders() -> dict[str, Files]:
    english = numbered("<pad>", "<s>", "</s>", "<unk>", "|", *"ALT'")
    brackets = numbered(*"aß|'.,smnt", "[UNK]", "[PAD]")
    bracketed = {"unk_token": "[UNK]", "pad_token": "[PAD]"}
    old = {"preprocessor_config.json": {"do_normalize": True, "sampling_rate": 16000}}
    return {
        "vocabulary alone": old | {"vocab.json": english},
        "special tokens without ids": old | {"vocab.json": numbered(*"abc")},
        "transformers 4 with token objects": old
        | {
            "vocab.json": brackets,
            "tokenizer_config.json": {
                "pad_token": "<overridden>",
                "unk_token": {"__type": "AddedToken", "content": "[UNK]"},
            },
            "special_tokens_map.json": {"pad_token": {"content": "[PAD]"}},
            "added_tokens.json": {"</s>": 12, "<s>": 13},
        },
        "stale special_tokens_map.json": old
        | {
            "vocab.json": english,
            "tokenizer_config.json": {"added_tokens_decoder": {"5": {"content": "<x>"}}},
            "special_tokens_map.json": {"pad_token": "A"},
        },
        "saved with defaults": saved(english),
        "saved with clean-up": saved(brackets, clean_up_tokenization_spaces=True, **bracketed),
        "saved in lower case": saved(
            numbered("<pad>", "|", *"AÉΣΟİЖ\u00a0\u3000"), do_lower_case=True
        ),
        "saved with another delimiter": saved(
            numbered("<pad>", *"|_ab"), word_delimiter_token="_", replace_word_delimiter_char="+"
        ),
        "saved with a space as delimiter": saved(
            numbered("<pad>", *"| ab"), word_delimiter_token=" "
        ),
        "saved with languages": saved(
            {"eng": english, "deu": brackets}, target_lang="deu", **bracketed
        ),
    }


def expected(name: str, files: Files, sequences: int) -> Files:
    with tempfile.TemporaryDirectory() as folder:
        write_folder(Path(folder), files)
        tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder)
        extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
    # transformers 5.17 saves the delimiter, but goes back to "|" when it loads the folder.
    config = files.get("tokenizer_config.json", {})
    tokenizer._word_delimiter_token = config.get("word_delimiter_token", "|")
    every_id = list(range(len(tokenizer) + 1))
    choices = every_id + [tokenizer.word_delimiter_token_id] * 3
    rng = random.Random(name)
    ids = [every_id] + [rng.choices(choices, k=rng.randint(1, 40)) for _ in range(sequences)]
    texts = transformers.Wav2Vec2Processor(extractor, tokenizer).batch_decode(ids)
    rate = extractor.sampling_rate
    return {
        "name": name,
        "files": files,
        "size": len(set(tokenizer.get_vocab().values())),
        "decoded": list(zip(ids, texts, strict=True)),
        "sample_rate": rate,
        "normalized": [
            (wave, extractor(wave, sampling_rate=rate).input_values[0].tolist())
            for wave in (WAVEFORM, QUIET_WAVEFORM)
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=8)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("fixtures.json"))
    args = parser.parse_args()
    cases = [expected(name, files, args.sequences) for name, files in folders().items()]
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    args.out.write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
