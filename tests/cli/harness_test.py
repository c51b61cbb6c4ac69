"""What the tests of the program share. ENCORE names the program."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

CASES = Path(__file__).resolve().parent.parent / "reference" / "cases"
TINY = CASES / "wav2vec2_base_ctc"
STUDY = ["study", TINY, "--batch", 2, "--length", 900, "--steps", 1, "--set", "hidden_dropout=0.1"]
POLICIES = ["none", "cheap", "layers", "sqrt"]
DEVICE = os.environ.get("ENCORE_TEST_DEVICE", "cpu")


def command_line(*arguments):
    command = [os.environ["ENCORE"], *map(str, arguments)]
    if arguments and "--device" not in command:
        command += ["--device", DEVICE]
    return command


def run(*arguments, before=(), **options):
    command = [*before, *command_line(*arguments)]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, check=False, **options
    )


def read_safetensors(path):
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:start])
    header.pop("__metadata__", None)
    return {key: raw[start:][slice(*entry["data_offsets"])] for key, entry in header.items()}


class ProgramCase(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)

    def lines(self, *arguments, status=0):
        result = run(*arguments, "--json")
        self.assertEqual(result.returncode, status, result.stderr)
        return [json.loads(line) for line in result.stdout.splitlines()]

    def first_step(self, model, table, *more):
        """The loss of a new run's first step, and its warnings."""
        out = tempfile.mkdtemp(dir=self.folder)
        result = run("train", model, "--data", table, "--out", out, "--json", *more)
        self.assertEqual(result.returncode, 0, result.stderr)
        return json.loads(result.stdout.splitlines()[0])["loss"], result.stderr

    def check_pytorch_loss(self, job, model, table, *more):
        """The first loss is PyTorch's on that job of `tiny_jobs`. Returns the run's warnings."""
        expected = json.loads((CASES.parent / "training/expected.json").read_text())[job][0]
        loss, warnings = self.first_step(model, table, *more)
        self.assertAlmostEqual(loss / expected, 1, delta=1e-4)
        return warnings

    def fails(self, status, part, *arguments):
        result = run(*arguments)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertIn(part, result.stderr)
        self.assertEqual(len(result.stderr.splitlines()), 1, result.stderr)
