#!/usr/bin/env python3
"""Write what transformers generates: searches.json for the tiny cases, generations.json for
published models."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

HERE = Path(__file__).resolve().parent
Json = dict[str, Any]

SEARCHES: list[Json] = [
    {},
    {"max_length": 7, "min_length": 5},
    {"max_new_tokens": 12, "min_new_tokens": 6, "no_repeat_ngram_size": 1},
    {"max_new_tokens": 12, "no_repeat_ngram_size": 3, "pad_token_id": 2},
    {"max_new_tokens": 12, "repetition_penalty": 1.7, "suppress_tokens": [3, 4]},
    {"max_new_tokens": 12, "eos_token_id": [3, 13], "decoder_start_token_id": 5},
    {"max_new_tokens": 9, "do_sample": True, "top_k": 1, "temperature": 3.0},
    {"max_new_tokens": 12, "num_beams": 2},
    {"max_new_tokens": 12, "num_beams": 3, "length_penalty": 2.0, "early_stopping": False},
    {"max_new_tokens": 12, "num_beams": 3, "length_penalty": 2.0, "early_stopping": True},
    {"max_new_tokens": 12, "num_beams": 3, "length_penalty": 2.0, "early_stopping": "never"},
    {"max_new_tokens": 12, "num_beams": 3, "length_penalty": -1.0, "early_stopping": "never"},
    {"max_length": 9, "num_beams": 5, "num_return_sequences": 3, "length_penalty": 0.0},
    {"max_new_tokens": 9, "num_beams": 4, "min_new_tokens": 5, "no_repeat_ngram_size": 2},
    {"max_new_tokens": 9, "num_beams": 3, "eos_token_id": [1, 3, 13], "repetition_penalty": 1.4},
    {"max_new_tokens": 3, "num_beams": 20, "num_return_sequences": 2},
]
MODELS = ["google-t5/t5-small", "google/flan-t5-small"]
PROMPTS = [
    "translate English to German: The café's naïve owner — a Zürich native — left  early.",
    "translate English to French:  A well\u2011known  résumé, pages 3\u20135.",
    "summarize: São Paulo\u2019s   metro carried 4.5 million people a day in 2019 - more than "
    "any other in Brazil. The  network, opened in 1974, has six lines … and is still growing.",
    " Répondez: what is the capital of España? ",
]
NEW_TOKENS = 24


def searches() -> list[Json]:
    results = []
    for case in ("t5_greedy", "t5_v1_1_beam"):
        folder = HERE / "cases" / case
        model = transformers.T5ForConditionalGeneration.from_pretrained(folder).double()
        inputs = load_file(folder / "inputs.safetensors")
        for settings in SEARCHES:
            output = model.generate(
                **inputs, **settings, return_dict_in_generate=True, output_scores=True
            )
            result = {"case": case, "generate": settings, "sequences": output.sequences.tolist()}
            if "sequences_scores" in output:
                result["scores"] = [round(score, 6) for score in output.sequences_scores.tolist()]
            results.append(result)
    return results


def generations() -> list[Json]:
    results = []
    for name in MODELS:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.T5ForConditionalGeneration.from_pretrained(name)
        for beams in (1, 4):
            rows = []
            for prompt in PROMPTS:
                inputs = tokenizer(prompt, return_tensors="pt")
                (tokens,) = model.generate(**inputs, num_beams=beams, max_new_tokens=NEW_TOKENS)
                text = tokenizer.decode(tokens, skip_special_tokens=True)
                rows.append({"prompt": prompt, "text": text, "tokens": tokens[1:].tolist()})
            results.append(
                {"model": name, "beams": beams, "max_new_tokens": NEW_TOKENS, "rows": rows}
            )
    return results


def main() -> None:
    makers = {"searches": searches, "generations": generations}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=makers)
    which = parser.parse_args().which
    torch.set_num_threads(1)
    lines = [json.dumps(result, ensure_ascii=False) for result in makers[which]()]
    (HERE / f"{which}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
