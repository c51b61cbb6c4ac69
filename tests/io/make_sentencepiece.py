#!/usr/bin/env python3
"""Write tests/reference/nemo/sentencepiece: tiny models, and what SentencePiece decodes."""

import io
import json
import random
from pathlib import Path
from typing import Any

import sentencepiece

OUT = Path(__file__).resolve().parents[1] / "reference" / "nemo" / "sentencepiece"
SENTENCES = ["the cat sat on a hat", "that is the rat", "a tin can"]
VARIANTS: dict[str, dict[str, Any]] = {
    "bytes": {"byte_fallback": True, "vocab_size": 280},
    "keeps_spaces": {"remove_extra_whitespaces": False, "unk_surface": "?"},
    "no_prefix": {"remove_extra_whitespaces": False, "add_dummy_prefix": False},
    "suffix": {"treat_whitespace_as_suffix": True, "user_defined_symbols": ["<noise>"]},
}


def main() -> None:
    OUT.mkdir(exist_ok=True)
    rng = random.Random(0)
    expected = {}
    for name, settings in VARIANTS.items():
        file = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SENTENCES),
            model_writer=file,
            normalization_rule_name="identity",
            hard_vocab_limit=False,
            minloglevel=2,
            **{"vocab_size": 24, **settings},
        )
        (OUT / f"{name}.model").write_bytes(file.getvalue())
        model = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
        words = [i for i in range(len(model)) if not model.is_byte(i)]
        # Runs of ids: bare spaces, control pieces, and whole and broken characters.
        runs = [[i] for i in words] + [[model.piece_to_id("▁")], [model.bos_id()]] * 6
        for encoded in ("é".encode(), "€".encode(), "▁".encode(), b"\xe2\x82", b"\xff", b" "):
            runs.append([model.piece_to_id(f"<0x{byte:02X}>") for byte in encoded])
        rows = [[i for run in rng.choices(runs, k=5) for i in run] for _ in range(60)]
        expected[name] = [(row, model.decode(row)) for row in rows]
    (OUT / "texts.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
