"""`--offload`, `--dry-run` and `--shard-optimizer`. MPIRUN, if it is set, names mpirun."""

import json
import os
import resource
import signal
import subprocess
import unittest

import tiny_jobs
from harness_test import DEVICE, STUDY, ProgramCase, command_line, run

PREDICTED = ["step", "peak_bytes", "recovered", "offloaded_bytes", "fetched_bytes"]


def only(keys, lines):
    return [[line.get(key) for key in keys] for line in lines]


class OffloadTest(ProgramCase):
    def setUp(self):
        super().setUp()
        self.disk = self.folder / "disk"

    def flags(self, job, out, *more):
        return ["train", job[0], "--data", job[1], "--out", self.folder / out, "--batch", 2, *more]

    def within(self, limit):
        return ["--offload", self.disk, "--memory-limit", limit]

    def files(self, out):
        return {file.name: file.read_bytes() for file in (self.folder / out).iterdir()}

    def test_a_wide_product_is_moved_on_a_cpu_and_redone_at_most_once_on_a_gpu(self):
        batch = ["--batch", 8, "--length", 128, "--optimizer", "adamw", "--checkpoint", "none"]
        (line,) = self.lines("study", "deberta-base", *batch, "--dry-run", *self.within("1400MB"))
        self.assertGreater(line["offloaded_bytes"], 0)
        most = 0.05 if DEVICE == "cpu" else 1
        self.assertLessEqual(line["recomputed_flops"], most * line["forward_flops"])

    def test_each_job_saves_the_same_files_and_a_dry_run_predicts_its_steps(self):
        for name in tiny_jobs.JOBS:
            job = tiny_jobs.lay_out(name, self.folder)
            more = ["--micro-batch", 1, "--eval", job[1], "--eval-every", 1, "--steps"]
            plain = self.lines(*self.flags(job, f"{name}-plain", *more, 3))
            dry = self.lines(*self.flags(job, "absent", *more, 3, "--dry-run"))
            self.assertEqual(only(PREDICTED, dry), only(PREDICTED, plain))

            more = [*self.within(max(line["peak_bytes"] for line in plain) * 2 // 5), *more]
            written = 0
            for steps in (2, 3):
                flags = self.flags(job, f"{name}-tight", *more, steps, "--resume")
                dry, tight = self.lines(*flags, "--dry-run"), self.lines(*flags)
                self.assertEqual(only(PREDICTED, dry), only(PREDICTED, tight))
                written += sum(line["offloaded_bytes"] for line in tight)
            self.assertGreater(written, 0)
            keys = ["loss", "grad_norm", "eval_loss", "recovered"]
            self.assertEqual(only(keys, tight), only(keys, plain[2:]))
            self.assertEqual(self.files(f"{name}-tight"), self.files(f"{name}-plain"))
        self.assertFalse((self.folder / "absent").exists())
        self.assertEqual(list(self.disk.iterdir()), [])

    def test_study_predicts_and_shows_transfers(self):
        study = [*STUDY, "--optimizer", "adamw", "--checkpoint", "none"]
        (plain,) = self.lines(*study)
        study += self.within(plain["peak_bytes"] * 2 // 3)
        page, trace = self.folder / "page.html", self.folder / "trace.json"
        (real,) = self.lines(*study, "--report", page, "--trace", trace)
        self.assertEqual(real["gradient_digest"], plain["gradient_digest"])
        self.assertEqual(only(PREDICTED, self.lines(*study, "--dry-run")), only(PREDICTED, [real]))
        self.assertIn("<h3>Transfers</h3>", page.read_text(encoding="utf-8"))
        events = json.loads(trace.read_text())["traceEvents"]
        written = sum(event["args"]["bytes"] for event in events if event["name"] == "write")
        self.assertEqual(written, real["offloaded_bytes"])
        self.assertGreater(written, 0)

    def test_it_says_what_it_will_write_and_a_kill_leaves_no_file(self):
        job = tiny_jobs.rewriting(self.folder)
        limit = self.lines(*self.flags(job, "plain", "--steps", 1))[0]["peak_bytes"] * 2 // 3
        command = command_line(*self.flags(job, "out", "--steps", 10**6, *self.within(limit)))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, **pipes) as process:
            for _ in range(6):
                self.assertIn("offloaded", process.stdout.readline())
            process.kill()
            self.assertRegex(process.stderr.read(), r"will write up to about .* GB in this run")
        self.assertEqual(list(self.disk.iterdir()), [])

    def test_a_full_disk_is_an_error_that_leaves_the_last_save(self):
        job = tiny_jobs.rewriting(self.folder)
        limit = self.lines(*self.flags(job, "out", "--steps", 1))[0]["peak_bytes"] * 2 // 3
        saved = self.files("out")

        def small_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        flags = self.flags(job, "out", "--steps", 3, "--resume", *self.within(limit))
        result = run(*flags, preexec_fn=small_disk)
        self.assertEqual(result.returncode, 1, result.stderr)
        self.assertIn("make room there", result.stderr)
        self.assertEqual(self.files("out"), saved)

    def test_mistakes_are_named(self):
        job = tiny_jobs.rewriting(self.folder)
        self.fails(2, "--memory-limit", *self.flags(job, "out", "--offload", self.disk))
        self.fails(2, "--out", "train", job[0], "--data", job[1])
        host = ["--offload", "host", "--memory-limit", "1GB"]
        self.fails(1, "for a GPU", *self.flags(job, "out", *host, "--device", "cpu"))
        weights = (job[0] / "model.safetensors").stat().st_size
        for limit in (weights // 2, weights * 2, weights * 3):
            self.fails(3, "--offload DIR", *self.flags(job, "out", "--memory-limit", limit))
        if DEVICE != "cpu":
            self.lines(*self.flags(job, "out", *host))

    @unittest.skipUnless("MPIRUN" in os.environ, "the build has no MPI")
    def test_sharded_and_offloading_replicas_save_the_same_run(self):
        job = tiny_jobs.rewriting(self.folder)

        def pair(out, *more):
            flags = self.flags(job, out, "--resume", "--json", *more)
            result = run(*flags, before=[os.environ["MPIRUN"], "-n", "2"])
            self.assertEqual(result.returncode, 0, result.stderr)
            return [json.loads(line) for line in result.stdout.splitlines()]

        peak = pair("plain", "--steps", 3)[0]["peak_bytes"]
        self.assertLess(pair("mixed", "--steps", 1, "--shard-optimizer")[0]["peak_bytes"], peak)
        pair("mixed", "--steps", 2)
        pair("mixed", "--steps", 3, "--shard-optimizer", *self.within(peak * 2 // 3))
        self.assertEqual(self.files("mixed"), self.files("plain"))
