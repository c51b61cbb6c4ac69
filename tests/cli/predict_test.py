"""`encore predict` beside transformers' pipelines. ENCORE names the program."""

import csv
import json
import shutil
import tempfile
import unittest
from pathlib import Path

from harness_test import TINY, run

TEXT = Path(__file__).resolve().parent.parent / "reference" / "text"
CASES = json.loads((TEXT / "models" / "expected.json").read_text(encoding="utf-8"))
BY_MODEL = {case["model"]: case for case in reversed(CASES)}


class PredictTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def model(self, name):
        for source in [f"tokenizers/{BY_MODEL[name]['tokenizer']}", f"models/{name}"]:
            shutil.copytree(TEXT / source, self.folder / name, dirs_exist_ok=True)
        return self.folder / name

    def table(self, name, content):
        (self.folder / name).write_text(content, encoding="utf-8")
        return self.folder / name

    def predict(self, name, *arguments, status=0):
        result = run("predict", self.model(name), *arguments, "--json")
        self.assertEqual(result.returncode, status, result.stderr)
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    def fails(self, status, part, *arguments):
        result = run("predict", *arguments)
        self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
        self.assertIn(part, result.stderr)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)

    def assert_holds(self, actual, expected):
        if isinstance(expected, dict):
            for key, value in expected.items():
                self.assert_holds(actual[key], value)
        elif isinstance(expected, list):
            self.assertEqual(len(actual), len(expected), (actual, expected))
            for pair in zip(actual, expected, strict=True):
                self.assert_holds(*pair)
        elif isinstance(expected, float):
            self.assertAlmostEqual(actual, expected, delta=1e-4 * abs(expected))
        else:
            self.assertEqual(actual, expected)

    def test_every_head_matches_transformers_alone_and_in_batches(self):
        for case in CASES:
            table = self.table("rows.jsonl", "\n".join(map(json.dumps, case["rows"])))
            for batch in [1, 4]:
                with self.subTest(case["model"], flags=case["flags"], batch=batch):
                    arguments = ["--data", table, "--batch", batch, *case["flags"]]
                    self.assert_holds(self.predict(case["model"], *arguments)[0], case["expected"])

    def test_arguments_and_quoted_cells_are_taken_as_they_are(self):
        case = BY_MODEL["tagger"]
        texts = [row["text"] for row in case["rows"]]
        self.assert_holds(self.predict("tagger", *texts)[0], case["expected"])
        with (self.folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([text] for text in ["Review", *texts])
        lines, _ = self.predict("tagger", "--data", file.name, "--column", "text=review")
        self.assert_holds(lines, case["expected"])
        self.assertEqual([line["line"] for line in lines], [2, 3, 4, 5, 6, 7])
        self.assertEqual(len(self.predict("filler", "[MASK], or [MASK]", "[MASK]")[0]), 2)

    def test_an_answer_is_a_part_of_its_context(self):
        case = BY_MODEL["answerer"]
        for row, expected in zip(case["rows"], case["expected"], strict=True):
            (line,), _ = self.predict("answerer", row["text"], "--pair", row["text_pair"])
            self.assertEqual(row["text_pair"][line["start"] : line["end"]], expected["answer"])
        table = self.table("squad.tsv", f"context\tquestion\n{row['text_pair']}\t{row['text']}\n")
        self.assert_holds(self.predict("answerer", "--data", table)[0], [expected])

    def test_truncation_is_reported_once(self):
        lines, errors = self.predict("ranker", "98", "9876", "98765", "--max-length", 5)
        self.assertEqual([line["truncated_tokens"] for line in lines], [0, 1, 2])
        self.assertRegex(errors, "^warning: text 2 and 1 more were truncated to 5 tokens.*\n$")

    def test_a_bad_row_leaves_the_others_their_results(self):
        table = self.table("rows.csv", "text\na [MASK]\nno mask\n[MASK] b\n")
        lines, errors = self.predict("filler", "--data", table, "--candidates", 2, status=1)
        self.assertEqual([(x["line"], len(x["candidates"])) for x in lines], [(2, 2), (4, 2)])
        self.assertIn("rows.csv, line 3: the text has no [MASK]", errors)

    def test_plain_output_is_a_line_for_each_row(self):
        expected = BY_MODEL["classifier"]["expected"][0]
        result = run("predict", self.model("classifier"), "Zoë met José.")
        self.assertEqual(result.stdout, f"{expected['label']}\t{expected['score']:.4f}\n")
        for name in ["tagger", "filler"]:
            result = run("predict", self.model(name), "a\n\x1b[2J [MASK]", "[MASK]")
            self.assertRegex(result.stdout, r"\A([^\n\x1b]*\n){2}\Z")

    def test_bad_input_and_usage(self):
        self.fails(2, "--data", self.model("tagger"))
        self.fails(1, "encore transcribe", TINY, "a")
        self.fails(1, "has no tokenizer.json or spm.model", TEXT / "models" / "tagger", "a")
        self.fails(1, "not a pair", self.model("tagger"), "a", "--pair", "b")
        self.fails(1, "--pair", self.model("answerer"), "Where?")
        self.fails(1, "text_pair", self.model("answerer"), "--data", self.table("q.csv", "text\na"))
        self.fails(1, "only 48 tokens", self.model("filler"), "[MASK]", "--max-length", 49)
        self.fails(1, "within the maximum length", self.model("filler"), "9" * 50 + "[MASK]")


if __name__ == "__main__":
    unittest.main()
