"""What a rehearsal cannot reach: failures, time limits, and the profilers' output."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "bench"))

import kernel_profile  # noqa: E402
import rebuild  # noqa: E402
import suites  # noqa: E402
import timings  # noqa: E402
from runner import Failure, Runner  # noqa: E402
from workload import Workload  # noqa: E402

# In PyTorch's place. The model's name says how it behaves.
WORKER = """
import json, os, sys, time
for line in sys.stdin:
    request = json.loads(line)
    model = request.get("workload", {}).get("model")
    if model == "crashes":
        raise RuntimeError("no compiler")
    if model == "hangs":
        time.sleep(60)
    print(json.dumps({"seconds": [rows["lengths"][0] for rows in request["batches"]]}), flush=True)
"""


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        self.runner = Runner(self.folder, time.time() + 600, rehearsing=True)
        quiet = contextlib.redirect_stdout(io.StringIO())
        quiet.__enter__()
        self.addCleanup(quiet.__exit__, None, None, None)

    def read(self, name):
        return (self.folder / name).read_text()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)
        return self.folder / name


class Limits(Case):
    def test_a_command_that_hangs_is_stopped_and_what_it_printed_is_kept(self):
        outcome = self.runner.run(["sh", "-c", "echo so far; sleep 60"], most=2)
        self.assertEqual((outcome.status, outcome.output), (None, "so far\n"))
        self.assertIn("out of time", self.read("log.txt"))

    def test_failed_and_unfinished_jobs_are_reported_as_failures(self):
        text = "=====\\nTEST CASE:  good\\n=====\\nTEST CASE:  bad\\n\\nx.cpp:1: ERROR: no\\n"
        jobs = [
            suites.Job("kernels", "a", ["true"]),
            suites.Job("kernels", "b", ["sh", "-c", f"printf '{text}'; exit 1"]),
        ]
        suites.run_jobs(self.runner, jobs, {})
        self.runner.deadline = time.time()
        suites.run_jobs(self.runner, [suites.Job("late", "c", ["true"])], {})
        self.assertEqual(self.runner.failures, ["kernels: bad", "late"])
        self.assertIn("kernels: 1 of 2 jobs passed", self.read("report.md"))
        self.assertIn("0 of 1 jobs passed, and 1 ran out of time", self.read("report.md"))

    def test_the_sanitizer_runs_each_case_without_the_cache_and_its_errors_count(self):
        listing = r"printf '[doctest]\n=====\none\ntwo\n=====\n[doctest] 2\n'"
        tests = self.write("tests", f"#!/bin/sh\n{listing}\n")
        finds = '[ "$ENCORE_NO_CACHE $2 $7" != "1 racecheck --first=2" ]'
        for program in (tests, self.write("compute-sanitizer", f"#!/bin/sh\n{finds}\n")):
            program.chmod(0o755)
        with (
            mock.patch.multiple(suites, TESTS=tests, CUDA_TESTS=tests),
            mock.patch.dict(os.environ, PATH=f"{self.folder}:{os.environ['PATH']}"),
        ):
            suites.run_sanitizer(self.runner, ["memcheck", "racecheck"])
        self.assertEqual(self.runner.failures, ["racecheck: two"] * 2)
        self.assertIn("memcheck: 4 of 4 jobs passed", self.read("report.md"))


class Timings(Case):
    def measure(self, command, *models):
        """encore takes 1, 1, 1 and 3 seconds, and the stand-in as many as a row is long."""
        steps = [{"seconds": s, "lengths": [n]} for s, n in [(1, 90), (1, 90), (1, 4), (3, 6)]]
        line = {"step_seconds": 1, "timed_steps": steps}
        workloads = {x: Workload(x, 1, 90, "tokens", [], min_length=1) for x in models}
        with (
            mock.patch.object(timings, "WORKER", self.write("worker.py", WORKER)),
            mock.patch.object(Runner, "encore", return_value=[line]),
        ):
            command(self.runner, workloads)
        return json.loads(self.read("timings.json"))

    def test_pytorch_gets_encores_lengths_and_a_crash_costs_one_cell(self):
        found = self.measure(timings.beside_eager, "crashes", "works")
        self.assertEqual(found["crashes"]["eager"]["reason"], "RuntimeError: no compiler")
        self.assertIn("| crashes | 2000.0 | failed |", self.read("timings.md"))
        self.assertIn("| works | 2000.0 | 5000.0 | 2.50×, met |", self.read("timings.md"))

    def test_a_compiler_that_crashes_or_hangs_loses_no_other_timing(self):
        self.measure(timings.beside_eager, "works")
        self.runner.deadline = time.time() + 18  # three for compiling
        found = self.measure(timings.beside_compiled, "hangs", "crashes", "works")
        self.assertEqual(self.runner.failures, ["hangs, compiled", "crashes, compiled"])
        self.assertEqual(found["hangs"]["encore"]["seconds"], 2)
        self.assertEqual([x["seconds"] for x in found["works"].values()], [2, 5, 5])

    def test_each_baseline_is_held_to_its_own_aim(self):
        entry = {"encore": {"seconds": 1}, "eager": {"seconds": 1.9}, "compiled": {"seconds": 1.4}}
        self.assertEqual(timings.cells("a", entry)[3::2], ["1.90×, short", "1.40×, met"])


class Profile(unittest.TestCase):
    def test_a_step_leaves_out_what_only_the_start_runs(self):
        kernel = "void encore::gpu::(anonymous namespace)::map<(encore::DType)1, 8>(Array, int)"
        start, step = "900\tfill(int)\n", f"3000000\t{kernel}\n" + "500000\t[memcpy]\n" * 2
        short, long = (kernel_profile.read_trace(start + step * n) for n in (2, 7))
        summary, table = kernel_profile.per_step(short, long, 5)
        self.assertEqual(summary, "3 launches and 4.0 ms a step")
        self.assertEqual(
            table.splitlines()[2:],
            ["| `map<(DType)1, 8>` | 1 | 3.000 | 75.0% |", "| `[memcpy]` | 2 | 1.000 | 25.0% |"],
        )

    def test_ncu_has_other_lines_around_its_table(self):
        text = (
            '==PROF== Connected\n"ID","Kernel Name","Metric Unit","Metric Value"\n'
            '"0","f<1, 2>(int)","ns","12,345"\n==PROF== Disconnected\n'
        )
        self.assertEqual(kernel_profile.read_ncu(text), [("f<1, 2>(int)", 12345)])


class Rebuild(Case):
    def setUp(self):
        super().setUp()
        self.sources, self.checkout = self.folder / "src/encore", self.folder / "checkout"
        for name, text in {
            "core/types.h": "",
            "cuda/kernels/inner.cuh": "",
            "cuda/kernels/outer.cuh": "#include <encore/cuda/kernels/inner.cuh>  // why\n",
            "cuda/kernels/a.cu": "#include <vector>\n#include <encore/cuda/kernels/outer.cuh>\n",
            "cuda/kernels/b.cu": "#include <encore/core/types.h>\n",
            "cuda/libraries/b.cpp": "",
            "tests/cuda/probes.cu": "#include <encore/cuda/kernels/outer.cuh>\n",
        }.items():
            self.write(f"src/encore/{name}", text)
        shutil.copytree(self.sources, self.checkout)

    def test_only_what_differs_is_copied(self):
        self.write("checkout/cuda/kernels/a.cu", "edited")
        self.write("checkout/cuda/kernels/c.cu", "new")
        (self.checkout / "cuda/kernels/b.cu").unlink()
        changed = rebuild.copy_edits(self.checkout, self.sources)
        self.assertEqual([path.name for path in changed], ["a.cu", "b.cu", "c.cu"])
        self.assertEqual(rebuild.copy_edits(self.checkout, self.sources), [])

    def test_an_edit_of_the_engine_is_refused(self):
        self.write("checkout/core/types.h", "edited")
        with self.assertRaisesRegex(Failure, "core/types.h has changed"):
            rebuild.copy_edits(self.checkout, self.sources)

    def test_a_header_rebuilds_the_files_that_reach_it(self):
        (self.folder / "lib").mkdir()
        make = ["make", "-C", self.folder, "-f", HERE / "Makefile"]
        subprocess.run([*make, "--touch"], check=True, capture_output=True)
        what_if = ["--dry-run", "--what-if=src/encore/cuda/kernels/inner.cuh"]
        words = subprocess.check_output(make + what_if, text=True).split()
        compiled = [Path(words[at + 1]).name for at, word in enumerate(words) if word == "-c"]
        self.assertEqual(compiled, ["a.cu", "probes.cu"])


if __name__ == "__main__":
    unittest.main()
