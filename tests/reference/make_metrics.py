#!/usr/bin/env python3
"""Write tests/reference/metrics.json: random predictions, and the usual libraries' figures."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jiwer
import scipy.stats
import seqeval.metrics
import sklearn.metrics
from sklearn.preprocessing import MultiLabelBinarizer
from transformers.data.metrics import squad_metrics

Rows = list[Any]
CLASSES = 5
WORDS = ["the", "A", "cat", "cat,", "café", "東京", "an", "sat", "mat."]
rng = random.Random(0)


def classes(wanted: Rows, predicted: Rows) -> dict[str, float]:
    return {
        "accuracy": sklearn.metrics.accuracy_score(wanted, predicted),
        "macro_f1": sklearn.metrics.f1_score(wanted, predicted, average="macro", zero_division=0),
    }


def sets(wanted: Rows, predicted: Rows) -> dict[str, float]:
    flags = MultiLabelBinarizer(classes=range(CLASSES)).fit_transform
    micro = sklearn.metrics.f1_score(flags(wanted), flags(predicted), average="micro")
    return classes(flags(wanted), flags(predicted)) | {"micro_f1": micro}


def tags(wanted: Rows, predicted: Rows) -> dict[str, float]:
    names = ["f1", "precision", "recall"]
    found = {
        f"entity_{x}": getattr(seqeval.metrics, f"{x}_score")(wanted, predicted) for x in names
    }
    return found | {"accuracy": seqeval.metrics.accuracy_score(wanted, predicted)}


def numbers(wanted: Rows, predicted: Rows) -> dict[str, float]:
    return {
        "pearson": scipy.stats.pearsonr(wanted, predicted).statistic,
        "spearman": scipy.stats.spearmanr(wanted, predicted).statistic,
    }


def transcripts(wanted: Rows, predicted: Rows) -> dict[str, float]:
    lower = [[text.lower() for text in texts] for texts in (wanted, predicted)]
    return {"wer": jiwer.wer(*lower), "cer": jiwer.cer(*lower)}


def answers(wanted: Rows, predicted: Rows) -> dict[str, float]:
    def mean(score: Callable[[str, str], float]) -> float:
        pairs = zip(wanted, predicted, strict=True)
        return sum(max(score(x, given) for x in known) for known, given in pairs) / len(wanted)

    return {"exact_match": mean(squad_metrics.compute_exact), "f1": mean(squad_metrics.compute_f1)}


def case(kind: Callable[[Rows, Rows], dict[str, float]], wanted: Rows, predicted: Rows) -> Any:
    found = kind(wanted, predicted)
    return {"kind": kind.__name__, "wanted": wanted, "predicted": predicted, "metrics": found}


def text(least: int, most: int) -> str:
    return " ".join(rng.choices(WORDS, k=rng.randint(least, most)))


def tagging(prefixes: str) -> Any:
    """Any tag may follow any other, as in a model's output."""
    names = ["O", "O", *(f"{x}-{kind}" for x in prefixes for kind in ["PER", "WORK-OF-ART"])]
    wanted = [rng.choices(names, k=rng.randint(1, 9)) for _ in range(25)]
    guesses = [[x if rng.random() < 0.7 else rng.choice(names) for x in row] for row in wanted]
    return case(tags, wanted, guesses)


def main() -> None:
    def draw(one: Callable[[], Any]) -> Rows:
        return [one() for _ in range(30)]

    def some() -> list[int]:
        return rng.sample(range(CLASSES - 1), rng.randint(0, 2))

    cases = [
        case(classes, draw(lambda: rng.choice([0, 1, 1, 3])), draw(lambda: rng.choice([0, 1, 4]))),
        case(sets, draw(some), draw(some)),
        tagging("BI"),
        tagging("BIES"),
        case(numbers, draw(lambda: rng.randint(0, 6) / 2), draw(lambda: round(rng.random(), 1))),
        case(transcripts, draw(lambda: text(1, 6)), draw(lambda: text(0, 6))),
        case(answers, draw(lambda: [text(0, 3), text(1, 2)]), draw(lambda: text(0, 3))),
    ]
    content = json.dumps(cases, ensure_ascii=False, separators=(",", ":"))
    (Path(__file__).parent / "metrics.json").write_text(content + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
