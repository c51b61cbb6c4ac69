"""The test suites and the sanitizer, in small jobs on all cores."""

import re
import shutil
import sys
import unittest
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from runner import ENCORE, ROOT, Failure, Outcome, Runner

CUDA_TESTS, TESTS = ROOT / "bin/encore-tests-cuda", ROOT / "bin/encore-tests"
INSTRUCTIONS = "cuda instructions:*"
# racecheck is the slowest, so it must not use up the others' time.
SANITIZER_TOOLS = ["memcheck", "synccheck", "initcheck", "racecheck"]
# These two run every kernel at small sizes, and every family of models.
WHOLE_BACK_END = "--test-case=every kernel matches*,the reference cases*"


@dataclass(frozen=True)
class Job:
    group: str
    name: str
    command: list[object]


def doctest_jobs(runner: Runner, group: str, command: list[object], size: int) -> list[Job]:
    """`size` cases to a process, which takes about a second to start CUDA."""
    listing = runner.run([*command, "--list-test-cases"], most=60)
    parts = re.split(r"(?m)^=+\n", listing.output)
    names = parts[1].splitlines() if listing.status == 0 and len(parts) > 2 else []
    if not names:
        runner.fail(group, f"it lists no test case ({listing.reason()})")
    return [
        Job(
            group,
            "; ".join(names[at : at + size]),
            [*command, f"--first={at + 1}", f"--last={at + size}", "--duration"],
        )
        for at in range(0, len(names), size)
    ]


def cases_in(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from cases_in(test) if isinstance(test, unittest.TestSuite) else [test]


def program_jobs(pattern: str) -> list[Job]:
    folder = ROOT / "tests/cli"
    start = ["env", "-C", folder, sys.executable, "-B", "-m", "unittest"]
    found = unittest.TestLoader().discover(str(folder), pattern)
    return [Job("the program", test.id(), [*start, test.id()]) for test in cases_in(found)]


def what_failed(job: Job, outcome: Outcome) -> str:
    """With `--duration`, doctest names the cases that pass too, but only the others have errors."""
    blocks = [text for text in re.split(r"(?m)^=+$", outcome.output) if "ERROR" in text]
    return "; ".join(dict.fromkeys(re.findall(r"TEST CASE: +(.*)", "".join(blocks)))) or job.name


def run_jobs(runner: Runner, jobs: Sequence[Job], variables: dict[str, str]) -> None:
    def run(job: Job) -> tuple[str, str]:
        outcome = runner.run(job.command, variables=variables)
        if outcome.status not in (0, None):
            runner.fail(f"{job.group}: {what_failed(job, outcome)}", outcome.reason())
        return job.group, {0: "passed", None: "unfinished"}.get(outcome.status, "failed")

    with ThreadPoolExecutor(runner.cores) as pool:
        counts = Counter(pool.map(run, jobs))
    for group, total in Counter(job.group for job in jobs).items():
        line = f"{counts[group, 'passed']} of {total} jobs passed"
        if counts[group, "unfinished"]:
            runner.fail(group, f"{line}, and {counts[group, 'unfinished']} ran out of time")
        else:
            runner.report(f"- {group}: {line}")


def test_jobs(runner: Runner, few: bool) -> list[Job]:
    def back_end(group: str, cases: str) -> list[Job]:
        return doctest_jobs(runner, group, [CUDA_TESTS, cases], 1)

    def library(cases: str) -> list[Job]:
        return doctest_jobs(runner, "the library", [TESTS, cases], 4)

    if few:
        files = ["reference", "torch_file", "study", "custom_op", "memory"]
        return [
            *back_end("the back end", "--test-case=cuda libraries: a *"),
            *library("--source-file=" + ",".join(f"*/{name}_test.cpp" for name in files)),
            *program_jobs("generate_test.py"),
        ]
    if runner.rehearsing:
        jobs = back_end("the back end", "--test-case=cuda libraries:*")
        return jobs + library("--test-suite-exclude=deep,large") + program_jobs("*_test.py")
    return [
        # First, since a wrong PTX wrapper would explain every other failure.
        *back_end("PTX wrappers", f"--test-case={INSTRUCTIONS}"),
        *back_end("the back end", f"--test-case-exclude={INSTRUCTIONS}"),
        *library("--test-suite-exclude=deep"),
        *program_jobs("*_test.py"),
    ]


def run_tests(runner: Runner, few: bool) -> None:
    variables = {"ENCORE": str(ENCORE), "ENCORE_TEST_DEVICE": runner.device}
    run_jobs(runner, test_jobs(runner, few), variables)


def run_sanitizer(runner: Runner, tools: Sequence[str]) -> None:
    if not shutil.which("compute-sanitizer"):
        raise Failure("compute-sanitizer is not on the PATH")
    cases = doctest_jobs(runner, "", [CUDA_TESTS, f"--test-case={INSTRUCTIONS},cuda kernels:*"], 1)
    cases = doctest_jobs(runner, "", [TESTS, WHOLE_BACK_END], 1) + cases  # the slowest first
    jobs = [
        Job(tool, x.name, ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1, *x.command])
        for tool in tools or SANITIZER_TOOLS
        for x in cases
    ]
    # With the cache, an overrun would land in a neighbouring block unseen.
    run_jobs(runner, jobs, {"ENCORE_NO_CACHE": "1", "ENCORE_TEST_DEVICE": runner.device})
