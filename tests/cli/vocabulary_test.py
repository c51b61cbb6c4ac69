"""Text is encoded as the model was trained."""

import json
import unittest

import tiny_jobs
from harness_test import ProgramCase, run
from tiny_jobs import REFERENCE, TRANSCRIPTS


class VocabularyTest(ProgramCase):
    def speech(self, tokens, spellings):
        """The tiny speech job, with some tokens renamed and its transcripts respelt.
        Where the two correspond, its targets and so PyTorch's loss stay the same."""
        model, _ = tiny_jobs.speech(self.folder)
        ids = json.loads((model / "vocab.json").read_text())
        (model / "vocab.json").write_text(json.dumps({tokens.get(x, x): i for x, i in ids.items()}))
        texts = [text.translate(str.maketrans(spellings)) for text in TRANSCRIPTS]
        return model, tiny_jobs.clips(self.folder, texts)

    def test_TX1_a_transcript_is_spelt_with_the_letters_that_the_vocabulary_has(self):
        for tokens, spellings in [
            ({"A": "\u09df"}, {"a": "\u09df"}),  # NFC takes this letter apart
            ({"A": "\u09df"}, {"a": "\u09af\u09bc"}),
            ({"D": "\u0301"}, {"d": "\u0301"}),  # NFC joins this tone to the A before it
            ({"A": "\u00c1"}, {"a": "a\u0301"}),
            ({"G": "[noise]"}, {"g": "[noise]", **{x: x.upper() for x in "abcdefh"}}),
        ]:
            with self.subTest(tokens=ascii(tokens), spellings=ascii(spellings)):
                job = self.speech(tokens, spellings)
                self.assertEqual(self.check_pytorch_loss("speech", *job), "")

    def test_TX1_a_composed_letter_is_taken_apart_as_far_as_the_vocabulary_needs(self):
        for base, tone, whole in [("A", "\u0301", "á"), ("Â", "\u0323", "ậ")]:
            model, _ = self.speech({"A": base, "D": tone}, {})
            texts = [
                x.replace("ad", whole).replace("a", base).replace("d", tone) for x in TRANSCRIPTS
            ]
            table = tiny_jobs.clips(self.folder, texts)
            self.assertEqual(self.check_pytorch_loss("speech", model, table), "")

    def test_TX2_the_normalizer_is_the_one_in_the_models_files(self):
        lines = json.loads((REFERENCE / "text/lines.json").read_bytes())
        table = self.folder / "lines.jsonl"
        table.write_text("".join(json.dumps({"text": line}) + "\n" for line in lines))
        for name in ["v3-normalizer", "v3", "t5-normalizer", "bert-normalizer"]:
            folder = REFERENCE / "text/tokenizers" / name
            expected = json.loads((folder / "expected.json").read_bytes())["rows"]
            found = self.lines("tokenize", folder, "--data", table)
            with self.subTest(name):
                for line, row in zip(found, expected, strict=True):
                    if "types" not in row:  # else it is a pair's
                        self.assertEqual(" ".join(map(str, line["ids"])), row["ids"])

    def test_TX3_a_target_that_the_model_cannot_write_is_named(self):
        model, table = tiny_jobs.rewriting(self.folder)
        tiny_jobs.write_table(table, ["text", "target"], [("a", "the"), ("a", "{the}")])
        warnings = self.first_step(model, table)[1]
        self.assertIn("line 3: the target has characters that the vocabulary lacks", warnings)

    def test_TX4_a_space_in_the_vocabulary_parts_words_where_it_has_no_bar(self):
        self.assertEqual(self.check_pytorch_loss("speech", *self.speech({"|": " "}, {})), "")

    def test_TX4_spaces_are_left_out_where_the_vocabulary_has_neither(self):
        model, table = self.speech({"|": "Z"}, {" ": " z"})
        self.assertIn("left out: (space)", self.check_pytorch_loss("speech", model, table))

    def test_TX5_the_loss_and_decoding_have_one_blank(self):
        model, table = tiny_jobs.speech(self.folder)
        tiny_jobs.copy_model(model, pad_token_id=1)
        part = "blank is 1 by the config's pad_token_id, but 0 by the tokenizer's"
        self.assertIn(part, self.check_pytorch_loss("speech", model, table))
        self.fails(0, part, "transcribe", model, "--data", table)
        self.lines("train", model, "--data", table, "--out", self.folder / "out")
        self.assertEqual(run("transcribe", self.folder / "out", "--data", table).stderr, "")

        model, table = self.speech({"<pad>": "[PAD]"}, {})
        self.assertIn("cannot write", self.check_pytorch_loss("speech", model, table))


if __name__ == "__main__":
    unittest.main()
