"""`encore generate` beside transformers."""

import json
import unittest

import tiny_jobs
from harness_test import TINY, ProgramCase

EXPECTED = json.loads((tiny_jobs.REFERENCE / "training/expected.json").read_text())["generations"]
SETTINGS = ["--max-new-tokens", 6, "--set", "no_repeat_ngram_size=1"]


class GenerateTest(ProgramCase):
    def test_text_and_tokens_are_transformers_alone_and_batched(self):
        model, table = tiny_jobs.rewriting(self.folder)
        for beams, expected in EXPECTED.items():
            for inputs in (tiny_jobs.TEXTS, ["--data", table, "--batch", 3]):
                lines = self.lines("generate", model, *inputs, "--beams", beams, *SETTINGS)
                self.assertEqual(
                    [{key: x[key] for key in ("text", "tokens")} for x in lines], expected
                )
                self.assertTrue(all(x["tape_nodes"] == 0 and x["seconds"] > 0 for x in lines))

    def test_flags_come_before_the_generation_config(self):
        model, _ = tiny_jobs.rewriting(self.folder)
        settings = {"decoder_start_token_id": 0, "max_new_tokens": 3, "min_new_tokens": 3}
        (model / "generation_config.json").write_text(json.dumps(settings))
        self.assertEqual(len(self.lines("generate", model, "[a,b]")[0]["tokens"]), 3)
        (line,) = self.lines("generate", model, "", "--max-new-tokens", 5, "--min-new-tokens", 5)
        self.assertEqual(len(line["tokens"]), 5)

    def test_bad_input_gets_one_message(self):
        model, _ = tiny_jobs.rewriting(self.folder)
        self.fails(2, "A text, or --data", "generate", model)
        self.fails(1, "encoder-decoder", "generate", TINY, "a")
        self.fails(1, "num_baems", "generate", model, "a", "--set", "num_baems=2")


if __name__ == "__main__":
    unittest.main()
