#!/usr/bin/env python3
"""Write tests/reference/sentences.json: sentence-transformers' vectors from a tiny BERT."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

from make_text import OUT, PROSE, write_json
from sentence_transformers import SentenceTransformer

SOURCES = ["tokenizers/bert-options", "models/bert-ranker"]
TEXTS = [
    "The Quick fox.",
    " ".join(PROSE),
    "",
    "Zoë and JOSÉ met at a café",
    "a",
    "Where did they go?",
]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def modules(*kinds: str) -> list[dict[str, Any]]:
    return [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(kinds)
    ]


def layout(pooling: dict[str, Any], *more: str, **files: Any) -> dict[str, Any]:
    return {
        "modules.json": modules("Transformer", "Pooling", *more),
        "1_Pooling/config.json": {"word_embedding_dimension": 8} | pooling,
    } | {f"{name}.json": content for name, content in files.items()}


PROMPTS = {"prompts": {"query": "Where is ", "passage": "It's "}, "default_prompt_name": "passage"}
CASES: list[tuple[dict[str, Any], dict[str, str]]] = [
    ({}, {}),
    (
        layout(
            {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False},
            "Normalize",
            sentence_bert_config={"max_seq_length": 12, "do_lower_case": True},
        ),
        {},
    ),
    (layout({"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}), {"prompt": "the "}),
    (layout({"pooling_mode": MODES}, config_sentence_transformers=PROMPTS), {}),
    (
        layout(
            {"pooling_mode": MODES[::-1], "include_prompt": False},
            "Normalize",
            config_sentence_transformers=PROMPTS | {"truncate_dim": 45},
        ),
        {"prompt_name": "query"},
    ),
]


def embed(files: dict[str, Any], options: dict[str, str]) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for source in SOURCES:
            shutil.copytree(OUT / source, folder, dirs_exist_ok=True)
        for file, content in files.items():
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_text(json.dumps(content))
        vectors = SentenceTransformer(name, device="cpu").encode(TEXTS, **options)
    return [[round(value, 6) for value in row] for row in vectors.tolist()]


if __name__ == "__main__":
    cases = [{"files": x, "options": options, "vectors": embed(x, options)} for x, options in CASES]
    write_json(OUT.parent / "sentences.json", {"sources": SOURCES, "texts": TEXTS, "cases": cases})
