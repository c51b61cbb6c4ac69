"""No run is lost to a signal, a second run or divergence, and no nonsense passes as a result."""

import json
import os
import signal
import struct
import subprocess
import unittest
from unittest import mock

import tiny_jobs
from harness_test import ProgramCase, command_line, run


class RunSafetyTest(ProgramCase):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "out"
        self.model, self.table = tiny_jobs.classes(self.folder, ["a", "b", "a", "b", "c"])
        self.train = ["train", self.model, "--data", self.table, "--out", self.out]

    def saved_step(self):
        return json.loads((self.out / "encore_run.json").read_text())["step"]

    def start(self, *before):
        """An endless run that has taken a step."""
        command = [*before, *command_line(*self.train, "--new-head", "--steps", 10**6, "--resume")]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        self.assertIn(b"step", process.stdout.readline())
        return process

    def test_RN1_a_run_saves_when_its_reader_ends(self):
        process = self.start()
        process.stdout.close()
        self.assertIn(b"--resume", process.stderr.read())
        self.assertEqual(process.wait(), 1)
        self.assertGreater(self.saved_step(), 0)

    def test_RN1_a_run_saves_when_its_terminal_closes(self):
        process = self.start("env", "--default-signal=HUP")
        process.send_signal(signal.SIGHUP)
        process.communicate()
        self.assertEqual(process.returncode, 130)
        self.assertGreater(self.saved_step(), 0)

    def test_RN2_a_folder_in_use_is_refused_until_its_run_is_killed(self):
        process = self.start()
        self.fails(1, "in use by another run", *self.train, "--new-head", "--resume")
        process.kill()
        process.wait()
        self.lines(*self.train, "--new-head", "--resume", "--steps", 1)
        self.assertEqual(list(self.folder.glob(".*lock")), [])

    def test_RN3_a_diverged_run_fails_and_leaves_the_good_save(self):
        self.lines(*self.train, "--new-head", "--steps", 2)
        good = (self.out / "model.safetensors").read_bytes()
        for steps in (3, 12):
            result = run(*self.train, "--resume", "--lr", "1e30", "--steps", steps)
            self.assertEqual(result.returncode, 1, result.stderr)
            self.assertIn("not finite", result.stderr)
            self.assertEqual((self.out / "model.safetensors").read_bytes(), good)

    def test_RN4_a_resumed_run_keeps_its_flags_and_reports_a_change(self):
        flags = ["--new-head", "--lr", "1e-3", "--batch", 2, "--set", "hidden_dropout_prob=0.2"]
        whole = self.lines(*self.train[:-1], self.folder / "whole", *flags, "--steps", 4)
        self.lines(*self.train, *flags, "--steps", 2)
        rest = self.lines(*self.train, "--resume", "--steps", 4)
        self.assertEqual([x["loss"] for x in rest], [x["loss"] for x in whole[2:]])
        result = run(*self.train, "--resume", "--steps", 5, "--lr", "2e-3", "--json")
        self.assertEqual(json.loads(result.stdout)["lr"], 2e-3)
        self.assertEqual(result.stderr, "note: --lr was 1e-3, and is 2e-3 from here on\n")

    def test_RN5_a_file_size_limit_is_named(self):
        result = run(*self.train, "--new-head", before=["prlimit", "--fsize=2000"])
        self.assertEqual(result.returncode, 1)
        self.assertIn("File too large", result.stderr)

    def test_RN4_a_save_whose_rows_were_read_by_older_rules_resumes(self):
        def save_with_other_digests(is_older):
            saved = json.loads((self.out / "encore_run.json").read_text())
            saved["order"]["digest of the rows' lengths"] = "1"
            saved["settings"]["digest of the data"] = "1"
            if is_older:
                del saved["settings"]["version of the rules for reading rows"]
            (self.out / "encore_run.json").write_text(json.dumps(saved))

        self.lines(*self.train, "--new-head")
        resume = [*self.train, "--resume", "--steps", 2]
        tiny_jobs.write_table(self.table, ["text", "label"], zip("abcd…", "ababc", strict=True))
        save_with_other_digests(is_older=False)
        self.fails(1, "digest of the data", *resume)
        save_with_other_digests(is_older=True)
        self.assertIn("read such rows differently", run(*resume).stderr)
        self.assertEqual(self.saved_step(), 2)
        tiny_jobs.write_table(self.table, ["text", "label"], zip("abcde", "ababc", strict=True))
        save_with_other_digests(is_older=True)
        self.fails(1, "digest of the data", *resume)

    def test_RN5_too_little_address_space_for_a_thread_is_named(self):
        # A thread's stack is as large as this limit, and no gap in the address space is.
        limit = ["prlimit", f"--stack={100 << 40}"]
        result = run(*self.train, "--new-head", "--device", "cpu", before=limit)
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertRegex(result.stderr, "cannot start a thread: .* address space")

    @unittest.skipUnless("MPIRUN" in os.environ, "the build has no MPI")
    def test_RN6_another_launcher_is_named(self):
        with mock.patch.dict(os.environ, PMI_SIZE="2"):
            self.fails(1, "different MPIs", *self.train, "--new-head")

    def test_RN7_outputs_that_are_not_finite_are_an_error(self):
        speech, clips = tiny_jobs.speech(self.folder)
        for model, bias in ((self.model, "classifier.bias"), (speech, "lm_head.bias")):
            raw = bytearray((model / "model.safetensors").read_bytes())
            start = 8 + int.from_bytes(raw[:8], "little")
            at = start + json.loads(raw[8:start])[bias]["data_offsets"][0]
            struct.pack_into("<f", raw, at, float("nan"))
            (model / "model.safetensors").write_bytes(raw)
        self.fails(1, "NaN", "predict", self.model, "some text")
        self.fails(1, "NaN", "transcribe", speech, clips.parent / "0.wav")

    def test_ST5_unknown_arguments_are_listed_in_order(self):
        self.fails(2, "--rate 3", *self.train, "--rate", 3)
