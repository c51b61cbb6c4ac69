"""Checks and times encore on an offline machine with a GPU. Results go to the folder $OUT."""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import kernel_profile
import real_input
import rebuild
import suites
import timings
from runner import ENCORE, ROOT, Failure, Runner
from workload import load_workloads

# These stay short of nine and ten minutes by more than a command needs to stop.
FIRST_SECONDS, OTHER_SECONDS = 525, 580
# The three that have been audited go first, in case the time runs out.
AUDITED = ["wav2vec2-base", "deberta-base", "t5-small"]


@dataclass(frozen=True)
class Stage:
    title: str
    run: Callable[[], None]
    # The share of the command's time by which it must end. What it leaves goes to the next.
    ends_by: float = 1


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="in place of the usual one")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU, at tiny sizes")
    parser.set_defaults(workloads=[])
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = {
        name: commands.add_parser(name, help=text, description=text).add_argument
        for name, text in {
            "first": "tests, real input, timings and profile, within nine minutes",
            "tests": "the test suites, in parallel",
            "real": "transcribe or generate, and compare with the CPU",
            "timings": "training steps beside PyTorch's eager ones",
            "profile": "a training step's time, by kernel",
            "kernels": "each hot kernel beside the limit of its FLOPs or bytes",
            "compiled": "training steps beside torch.compile",
            "sanitizer": "the kernels' tests under compute-sanitizer",
            "tune": "fine-tune on real input",
            "rebuild": "compile edited CUDA sources for this GPU",
            "exec": "any command, with the bundle's programs on the PATH",
        }.items()
    }
    for name in ("first", "real", "tune"):
        add[name]("--model", type=existing, action="append", default=[], help="repeatable")
    for name in ("timings", "profile", "compiled"):
        add[name]("workloads", nargs="*", metavar="WORKLOAD", help="default: every *-gpu one")
    add["sanitizer"]("--tool", choices=suites.SANITIZER_TOOLS, action="append", help="default: all")
    add["tune"]("--data", type=existing, help="a table for --model; default: the bundle's clips")
    add["tune"]("--steps", type=int, default=100, help="default: 100")
    add["tune"]("flags", nargs="*", metavar="-- FLAG", help="more flags for encore train")
    add["rebuild"]("--from", type=existing, dest="checkout", help="take this checkout's edits")
    add["rebuild"]("settings", nargs="*", metavar="NAME=VALUE", help="for make, as in ARCH=sm_90")
    add["exec"]("words", nargs=argparse.REMAINDER, metavar="WORD")
    args = parser.parse_args()

    if args.rehearse:
        known = load_workloads(Path(__file__).with_name("tiny_workloads.json"))
        usual = list(known)
    else:
        known = load_workloads()
        usual = [name for name in known if name.endswith("-gpu")]
        usual.sort(key=lambda name: known[name].model not in AUDITED)
    if unknown := [name for name in args.workloads if name not in known]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(known)}")
    if args.command == "tune" and args.data and not args.model:
        parser.error("--data needs --model")
    if args.command == "tune" and args.steps < 2:
        parser.error("--steps must be at least 2")
    if args.command == "sanitizer" and args.rehearse:
        parser.error("the sanitizer cannot be rehearsed without a GPU")
    if args.command == "exec" and not args.words:
        parser.error("exec needs a command")
    args.workloads = {name: known[name] for name in args.workloads or usual}
    return args


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def stages_of(args: argparse.Namespace, runner: Runner) -> list[Stage]:
    actions: dict[str, Callable[[], None]] = {
        "tests": lambda: suites.run_tests(runner, few=args.rehearse and args.command == "first"),
        "real": lambda: real_input.compare_all(runner, args.model),
        "timings": lambda: timings.beside_eager(runner, args.workloads),
        "profile": lambda: kernel_profile.profile(runner, args.workloads),
        "kernels": lambda: kernel_profile.time_kernels(runner),
        "compiled": lambda: timings.beside_compiled(runner, args.workloads),
        "sanitizer": lambda: suites.run_sanitizer(runner, args.tool),
        "tune": lambda: real_input.tune_all(
            runner, args.model, real_input.Tuning(args.data, args.steps, args.flags)
        ),
        "rebuild": lambda: rebuild.rebuild(runner, args.checkout, args.settings),
    }
    if args.command != "first":
        return [Stage(args.command, actions[args.command])]
    audited = {x: w for x, w in args.workloads.items() if w.model in AUDITED or args.rehearse}
    return [
        Stage("tests", actions["tests"], 0.34),
        Stage("real", actions["real"], 0.44),
        Stage("timings", actions["timings"], 0.88),
        Stage("profile", lambda: kernel_profile.profile(runner, audited)),
    ]


def run_stages(runner: Runner, stages: list[Stage], started: float, limit: float) -> None:
    for stage in stages:
        runner.deadline = started + stage.ends_by * limit
        runner.report(f"\n## {stage.title}, after {time.time() - started:.0f} s\n")
        try:
            stage.run()
        except Failure as failure:
            runner.fail(stage.title, failure)
        except Exception as error:  # a fault in one stage's script must not cost the next stages
            runner.append("log.txt", traceback.format_exc())
            runner.fail(stage.title, repr(error))


def set_environment() -> None:
    def extend(name: str, before: list[Path], after: list[Path]) -> None:
        parts = [*before, os.environ.get(name, ""), *after]
        os.environ[name] = os.pathsep.join(str(part) for part in parts if part)

    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    extend("PATH", [ROOT / "bin"], [toolkit / "bin"])
    extend("LD_LIBRARY_PATH", [], [*rebuild.wheel_folders("lib"), toolkit / "extras/CUPTI/lib64"])
    os.environ.update(ENCORE_TEST_DATA=str(ROOT / "tests"), HF_HUB_OFFLINE="1")


def describe_machine(runner: Runner) -> str:
    if runner.rehearsing:
        return "A rehearsal on the CPU, at tiny sizes. Its timings mean nothing."
    query = ["--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"]
    gpus = runner.run(["nvidia-smi", *query], most=10)
    found = gpus.output.strip() if gpus.status == 0 else "nvidia-smi finds no GPU"
    return f"{found}; {runner.cores} cores"


def check_gpu(runner: Runner) -> None:
    """Without one, every job would fail for the same reason."""
    tiny = ROOT / "tests/reference/cases/t5_loss"
    flags = ["--batch=1", "--length=1", "--steps=1", "--checkpoint=none", "--device=cuda"]
    outcome = runner.run([ENCORE, "study", tiny, *flags], most=30)
    if "cuda:0 is not available" in outcome.errors or outcome.status == 127:
        runner.fail("start", outcome.reason())
        sys.exit("error: encore cannot use a GPU here; run --rehearse needs none")


def main() -> int:
    args = parse_args()
    set_environment()
    if args.command == "exec":
        try:
            os.execvp(args.words[0], args.words)
        except OSError as error:
            sys.exit(f"error: {args.words[0]}: {error.strerror}")
    started = float(os.environ["ENCORE_STARTED"])
    limit = args.limit or (FIRST_SECONDS if args.command == "first" else OTHER_SECONDS)
    runner = Runner(Path(os.environ["OUT"]).resolve(), started + limit, args.rehearse)
    runner.out.mkdir(parents=True, exist_ok=True)
    runner.report(f"# run {' '.join(sys.argv[1:])}\n")
    runner.machine = describe_machine(runner)
    runner.report(runner.machine)
    if not args.rehearse and args.command != "rebuild":
        check_gpu(runner)
    run_stages(runner, stages_of(args, runner), started, limit)
    verdict = f"{len(runner.failures)} FAILED" if runner.failures else "All passed"
    runner.report(f"\n{verdict}, in {time.time() - started:.0f} s.\n")
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
