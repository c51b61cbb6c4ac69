"""`encore study` with budgets, searches, reports and traces."""

import json
import re
import shutil
import unittest
from html.parser import HTMLParser

from harness_test import STUDY, TINY, ProgramCase, run

LARGE = ["study", "deberta-base", "--batch", 16, "--length", 512, "--dry-run"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data + "\n"


class StudyTest(ProgramCase):
    def under(self, flags, *policies, status=0):
        return self.lines(*flags, *(f"--checkpoint={p}" for p in policies), status=status)

    def test_budgets_redo_less_than_layers_on_deberta_base(self):
        none, layers = self.under(LARGE, "none", "layers")
        sizes = [
            layers["peak_bytes"] * 102 // 100,
            (layers["peak_bytes"] + none["peak_bytes"]) // 2,
        ]
        tight, half = self.under(LARGE, *(f"budget:{size}" for size in sizes))
        self.assertLessEqual(tight["peak_bytes"], sizes[0])
        self.assertLessEqual(tight["recomputed_flops"], layers["recomputed_flops"])
        self.assertLessEqual(half["peak_bytes"], sizes[1])
        self.assertLessEqual(half["recomputed_flops"], 0.15 * half["forward_flops"])

    def test_a_budget_that_cannot_be_met_names_one_that_can(self):
        failed, none = self.under(STUDY, "budget:1kB", "none", status=3)
        (named,) = re.findall(r"budget:(\d+) fits", failed["error"])
        (line,) = self.under([*STUDY, "--memory-limit", named], f"budget:{named}")
        self.assertLess(line["peak_bytes"], none["peak_bytes"])
        self.assertEqual(line["gradient_digest"], none["gradient_digest"])

    def test_the_largest_batch_fits_and_one_more_row_does_not(self):
        flags = ["study", "conformer-small", "--length", 500, "--dry-run", "--memory-limit", "1GB"]
        lines = self.under(flags, "none", "layers", "budget:1GB")
        self.assertEqual(lines, sorted(lines, key=lambda line: line["batch"]))
        for line in lines:
            self.assertEqual(self.under([*flags, "--batch", line["batch"]], line["policy"]), [line])
            self.under([*flags, "--batch", line["batch"] + 1], line["policy"], status=3)
        self.fails(3, "limit of 60000000", *flags[:-1], "60MB", "--checkpoint", "none")

    def test_the_largest_batch_can_also_be_run(self):
        flags = ["study", TINY, "--length", 900, "--memory-limit", "400kB", "--steps", 1]
        (real,), (dry,) = self.under(flags, "none"), self.under([*flags, "--dry-run"], "none")
        self.assertGreater(real["batch"], 1)
        self.assertEqual({key: real[key] for key in dry}, dry)

    def test_adamw_adds_two_moments_for_each_trainable_weight(self):
        (plain,), (adamw,) = (
            self.under([*LARGE, *more], "none") for more in ([], ["--optimizer=adamw"])
        )
        self.assertEqual(adamw["peak_bytes"] - plain["peak_bytes"], 2 * plain["parameter_bytes"])

    def test_the_report_is_one_page_on_which_names_stay_text(self):
        name = "<img src=x onerror='a'>&amp;\""
        model = shutil.copytree(TINY, self.folder / name)
        flags = ["study", model, *STUDY[2:], "--report", self.folder / "a.html"]
        self.under(flags, "none", "layers", "budget:1", status=3)
        page = Page((self.folder / "a.html").read_text())
        self.assertFalse(page.tags & {"img", "script", "link"})
        self.assertFalse(page.attributes & {"src", "href", "onerror"})
        for part in [
            name,
            "layers.1.attention.q_proj",
            "Redoes",
            "parameters and inputs",
            "replay",
        ]:
            self.assertIn(part, page.text)
        self.assertIn("budget:1 does not fit", page.text)
        self.fails(1, "--report", *STUDY, "--report", self.folder / "absent" / "a.html")

    def test_the_trace_adds_up_to_the_printed_figures(self):
        for more in ([], ["--dry-run"]):
            lines = self.under([*STUDY, *more, "--trace", self.folder / "t.json"], "none", "layers")
            events = json.loads((self.folder / "t.json").read_text())["traceEvents"]
            for process, line in enumerate(lines, 1):
                own = [event for event in events if event["pid"] == process]
                counts = [event["args"]["live_bytes"] for event in own if event["ph"] == "C"]
                self.assertEqual(max(counts), line["peak_bytes"])
                for phase, key in [("forward", "forward_flops"), ("replay", "recomputed_flops")]:
                    flops = [event["args"]["flops"] for event in own if event.get("cat") == phase]
                    self.assertEqual(sum(flops), line[key])

    def test_text_models_refuse_an_input_gradient_and_only_t5_generates(self):
        self.fails(1, "token ids", *LARGE, "--input-grad")
        flags = ["--batch", 2, "--length", 9, "--mode", "generate", "--beams", 2, "--steps", 1]
        (line,) = self.under(["study", TINY.parent / "t5_greedy", *flags], "none")
        self.assertEqual(line["tape_nodes"], 0)
        self.assertEqual(run("study", TINY.parent / "deberta_masked_lm", *flags).returncode, 1)


if __name__ == "__main__":
    unittest.main()
