"""`encore embed` beside sentence-transformers, and `encore tokenize`."""

import ast
import json
import struct
import unittest

import tiny_jobs
from harness_test import TINY, ProgramCase, run

EXPECTED = json.loads((tiny_jobs.REFERENCE / "sentences.json").read_text(encoding="utf-8"))
TEXTS = EXPECTED["texts"]


class EmbedTest(ProgramCase):
    models = 0

    def model(self, files):
        self.models += 1
        sources = [f"text/{source}" for source in EXPECTED["sources"]]
        folder = tiny_jobs.copy_model(self.folder / f"model{self.models}", *sources)
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content))
        return folder

    def check_close(self, vectors, expected):
        for vector, wanted in zip(vectors, expected, strict=True):
            self.assertLess(max(abs(a - b) for a, b in zip(vector, wanted, strict=True)), 1e-4)

    def test_every_pooling_and_prompt_matches_in_any_batch(self):
        for case in EXPECTED["cases"]:
            model = self.model(case["files"])
            flags = [f"--{key.replace('_', '-')}={x}" for key, x in case["options"].items()]
            for batch in (1, 4):
                with self.subTest(case["files"].get("1_Pooling/config.json"), batch=batch):
                    lines = self.lines("embed", model, *TEXTS, *flags, "--batch", batch)
                    self.check_close([line["embedding"] for line in lines], case["vectors"])

    def test_a_long_table_keeps_its_order_in_a_npy_file(self):
        case, out = EXPECTED["cases"][1], self.folder / "vectors.npy"
        rows = [[i, text] for i, text in enumerate(TEXTS * 45)]
        table = tiny_jobs.write_table(self.folder / "rows.csv", ["id", "text"], rows)
        result = run("embed", self.model(case["files"]), "--data", table, "--out", out, "--batch=2")
        self.assertEqual((result.returncode, result.stdout), (0, ""), result.stderr)
        self.assertIn("more were truncated to 12 tokens", result.stderr)
        raw = out.read_bytes()
        start = 10 + int.from_bytes(raw[8:10], "little")
        self.assertEqual((raw[:8], start % 64), (b"\x93NUMPY\x01\x00", 0))
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(rows), 8)}
        self.assertEqual(ast.literal_eval(raw[10:start].decode()), header)
        self.check_close(struct.iter_unpack("<8f", raw[start:]), case["vectors"] * 45)
        result = run("embed", self.model({}), "a", "\udcff", "--out", out, errors="replace")
        self.assertEqual((result.returncode, out.read_bytes()), (1, raw))
        self.assertIn("has no modules.json", result.stderr)

    def test_what_is_not_implemented_is_refused(self):
        files = EXPECTED["cases"][3]["files"]
        dense = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
        outside = files["modules.json"][1] | {"path": "../1_Pooling"}
        for part, changed in {
            "models.Dense": {"modules.json": [*files["modules.json"], dense]},
            "lists no Pooling": {"modules.json": files["modules.json"][:1]},
            "must name a folder": {"modules.json": [files["modules.json"][0], outside]},
            "pooling_mode": {"1_Pooling/config.json": {"pooling_mode": "median"}},
        }.items():
            self.fails(1, part, "embed", self.model(files | changed), "a")
        self.fails(1, "it has passage, query", "embed", self.model(files), "a", "--prompt-name=q")
        self.fails(1, "needs a model of text", "embed", TINY, "a")
        self.fails(2, ".npy", "embed", self.model(files), "a", "--out", "rows.csv")

    def test_tokenize_shows_transformers_tokens_without_weights(self):
        text = tiny_jobs.REFERENCE / "text"
        lines = json.loads((text / "lines.json").read_text(encoding="utf-8"))
        rows = [{"text": line} for line in lines]
        (self.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for name in ("bert", "roberta"):
            model = text / "tokenizers" / name
            expected = json.loads((model / "expected.json").read_text(encoding="utf-8"))["rows"]
            found = self.lines("tokenize", model, "--data", self.folder / "rows.jsonl")
            for at in (at for at in range(len(lines)) if at % 5):  # the others are pairs
                ends = [end for pair in found[at]["offsets"] for end in pair]
                self.assertEqual(" ".join(map(str, found[at]["ids"])), expected[at]["ids"])
                self.assertEqual(" ".join(map(str, ends)), expected[at]["offsets"])
        result = run("tokenize", text / "tokenizers/bert", "Foxs", "--pair=a a a", "--max-length=7")
        self.assertEqual(result.stdout.split("\t")[0], "[CLS] fox ##s [SEP] a a [SEP]")
        self.assertIn("truncated to 7", result.stderr)
        self.fails(1, "model of speech", "tokenize", TINY, "a")


if __name__ == "__main__":
    unittest.main()
