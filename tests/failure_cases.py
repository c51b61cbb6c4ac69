"""Check that each way in which encore or a comparable library has failed is in a test's name."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

# A topic's cases are numbered from 1, in this order.
CASES = {
    "CK": "frozen input, randomness, statistics, shared weight, memory falls, changed weight",
    "GM": "threads, summed losses, deep tape",
    "MP": "attention range, CTC in half, fully masked row, cast cache, loss scale, T5 range",
    "OM": "skipped layers, one replica fails, partial gradients, recovery needs no memory, "
    "splitting keeps the loss, stand-in pass",
    "MD": "short audio, SpecAugment, padding, label too long, bad ids, large tensors, "
    "double letters",
    "BS": "batch independence, too few candidates, stopping",
    "WF": "weight norm, tied weights, old names, old container, missing tensors",
    "AU": "stereo, sample rate, WAV layouts, text files, words stay words",
    "LK": "static linking, ABI, locale",
    "RN": "reader ends, folder in use, divergence, resumed flags, resource limits, "
    "another launcher, outputs not finite",
    "RW": "unread question, segment, tab in quotes, second header, last row, placeholder label, "
    "tagged WAV",
    "TX": "composed letters, normalizer, unwritable target, space for a bar, two blanks",
    "ST": "generation settings, masked head's names, saved parameters, stochastic depth, "
    "order of arguments",
    "HB": "rate limit, no content length, cut connections",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", nargs="+", required=True, help="the names of ctest's tests")
    parser.add_argument("--programs", nargs="+", required=True, help="doctest programs")
    arguments = parser.parse_args()

    names = arguments.names
    for program in arguments.programs:
        names += subprocess.check_output([program, "--list-test-cases"], text=True).splitlines()
    for script in Path(__file__).parent.glob("cli/*_test.py"):
        names += re.findall(r"^ +def test_(\w+)", script.read_text(), re.MULTILINE)
    words = set(re.split(r"[\W_]+", " ".join(names).upper()))

    cases = {
        f"{topic}{number}": title
        for topic, titles in CASES.items()
        for number, title in enumerate(titles.split(", "), 1)
    }
    missing = [
        f"{case} ({title}) has no test" for case, title in cases.items() if case not in words
    ]
    print("\n".join(missing) or f"each of {len(cases)} failure cases has a test")
    return 1 if missing else 0


if __name__ == "__main__":
    sys.exit(main())
