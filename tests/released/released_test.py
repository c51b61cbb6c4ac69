"""What users of each release have still works: their programs compile, and their runs resume.

BUILD names a build folder, and CXX the compiler. A folder beside this file holds, for one release:

  headers.cpp   an include of each header that it installed
  examples/     its examples, with their CMakeLists.txt
  manual/       the C++ blocks of its manual, as tests/docs/extract.py wrote them
  runs/JOB/     what its `encore train` saved after two steps on a job of tests/cli/tiny_jobs.py
  runs/JOB.json the losses of steps 3 to 5, when that program resumed the run
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import tiny_jobs

RELEASES = sorted(path.parent for path in Path(__file__).resolve().parent.glob("*/headers.cpp"))


class Released(unittest.TestCase):
    def setUp(self):
        self.assertTrue(RELEASES)
        self.work = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.prefix = self.work / "installed"
        self.run_well("cmake", "--install", os.environ["BUILD"], "--prefix", self.prefix)

    def run_well(self, *command, **options):
        done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def test_the_examples_build(self):
        for release in RELEASES:
            built = self.work / release.name
            prefix = f"-DCMAKE_PREFIX_PATH={self.prefix}"
            self.run_well("cmake", "-S", release / "examples", "-B", built, prefix)
            self.run_well("cmake", "--build", built)
            for source in release.glob("examples/*.cpp"):
                self.assertTrue((built / source.stem).exists(), source)
            self.run_well(built / "custom_op")

    def test_the_headers_and_the_manual_compile(self):
        found = {**os.environ, "PKG_CONFIG_PATH": str(next(self.prefix.rglob("pkgconfig")))}
        query = ["pkg-config", "--cflags", "--libs", "encore-io", "encore-mpi"]
        flags = shlex.split(self.run_well(*query, env=found))
        for release in RELEASES:
            for source in [release / "headers.cpp", *release.glob("manual/*.cpp")]:
                is_program = "int main(" in source.read_text(encoding="utf-8")
                goal = ["-o", self.work / "program"] if is_program else ["-fsyntax-only"]
                with self.subTest(source):
                    self.run_well(os.environ["CXX"], source, *flags, *goal)

    def test_saved_runs_resume(self):
        recorded = [file for release in RELEASES for file in release.glob("runs/*.json")]
        self.assertTrue(recorded)
        for file in recorded:
            folder = Path(tempfile.mkdtemp(dir=self.work))
            model, table = tiny_jobs.lay_out(file.stem, folder)
            out = shutil.copytree(file.with_suffix(""), folder / "out")
            flags = ["--data", table, "--out", out, "--batch", "2", "--lr", "0.001", "--steps", "5"]
            program = self.prefix / "bin/encore"
            text = self.run_well(
                program, "train", model, *flags, "--resume", "--json", "--device=cpu"
            )
            lines = [json.loads(line) for line in text.splitlines()]
            with self.subTest(file):
                self.assertEqual([line["step"] for line in lines], [3, 4, 5])
                for line, loss in zip(lines, json.loads(file.read_text()), strict=True):
                    self.assertAlmostEqual(line["loss"] / loss, 1, delta=1e-4)


if __name__ == "__main__":
    unittest.main()
