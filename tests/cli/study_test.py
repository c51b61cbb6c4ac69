"""`encore study` with budgets, searches, reports and traces."""

import json
import re
import shlex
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

    def test_best_lies_between_the_bound_and_the_budget(self):
        layers, budget, best = self.under([*LARGE, "--bound"], "layers", "budget:2GB", "best:2GB")
        self.assertNotIn("least_recomputed_flops", layers)
        self.assertEqual(best["least_recomputed_flops"], budget["least_recomputed_flops"])
        self.assertLess(0, best["least_recomputed_flops"])
        self.assertLessEqual(best["least_recomputed_flops"], best["recomputed_flops"])
        self.assertLess(best["recomputed_flops"], budget["recomputed_flops"])
        self.assertLessEqual(best["peak_bytes"], 2e9)
        self.fails(1, "--bound is for a budget", *LARGE, "--bound")

    def test_a_graph_goes_out_and_a_plan_comes_in(self):
        file = self.folder / "graph.json"
        (none,) = self.under([*STUDY, "--graph", file], "none")
        graph = json.loads(file.read_text())
        read = {value for stage in graph["backward"] for value in stage["reads"]}
        products = [op for op in graph["ops"] if op["flops"] > 0]
        dropped = next(op for op in products[1:] if read.issuperset(op["outputs"]))
        graph["keep"] = [v["id"] for v in graph["values"] if v["id"] not in dropped["outputs"]]
        file.write_text(json.dumps(graph))
        (planned,) = self.under(STUDY, f"plan:{file}")
        self.assertEqual(planned["recomputed_flops"], dropped["flops"])
        self.assertEqual(planned["gradient_digest"], none["gradient_digest"])

        dropped["name"] = "another"
        file.write_text(json.dumps(graph))
        self.fails(1, f"its op {dropped['id']} is another", *STUDY, f"--checkpoint=plan:{file}")
        self.fails(1, "absent.json", *STUDY, "--checkpoint=plan:absent.json")

    def test_the_report_states_its_command_and_has_budgets_that_fit(self):
        file = self.folder / "it's <here>.html"
        flags = [*LARGE, "--optimizer", "adamw"]
        self.under([*flags, "--report", file], "layers")
        text = Page(file.read_text()).text
        (command,) = re.findall(r"^encore study .*", text, re.MULTILINE)
        self.assertIn(str(file), shlex.split(command))
        for part in ["weights", "gradients of the weights", "optimizer state"]:
            self.assertIn(f"\n{part}\n", text)
        budgets = re.findall(r"--checkpoint (budget:\w+)", text)
        self.assertGreater(len(budgets), 10)
        self.assertEqual(self.under(flags, *budgets)[-1]["recomputed_flops"], 0)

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
            "Backward runs",
            "gradients of the weights",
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


class RaggedTest(ProgramCase):
    def study(self, model, *flags, low=300, high=900):
        flags = ["--batch", 3, "--min-length", low, "--length", high, *flags]
        return self.lines("study", TINY.parent / model, *flags)

    def lengths(self, line, key="lengths"):
        return [step[key] for step in [line, *line["timed_steps"]]]

    def test_each_step_has_new_lengths_which_only_the_seed_changes(self):
        none, cheap, layers = self.study(TINY, "--set=hidden_dropout=0.1")
        (other,) = self.study(TINY, "--seed=1", "--checkpoint=none")
        steps = self.lengths(none)
        self.assertEqual(steps[0][0], 900)
        self.assertEqual(len({tuple(rows) for rows in steps + self.lengths(other)}), 8)
        for rows in steps:
            self.assertEqual(len(set(rows)), 3)
            self.assertTrue(all(300 <= length <= 900 for length in rows), rows)
        for line in (cheap, layers):
            self.assertEqual(self.lengths(line), steps)
            self.assertEqual(line["gradient_digest"], none["gradient_digest"])
        seconds = sorted(step["seconds"] for step in none["timed_steps"])
        self.assertEqual(none["step_seconds"], seconds[1])

    def test_both_ends_of_the_range_are_drawn(self):
        (line,) = self.study("deberta_masked_lm", "--checkpoint=none", "--steps=6", low=7, high=8)
        self.assertEqual({n for rows in self.lengths(line)[1:] for n in rows}, {7, 8})

    def test_a_step_is_padded_to_its_own_longest_row(self):
        flags = ["--checkpoint=none", "--batch", 1, "--min-length", 3, "--length", 14]
        model = TINY.parent / "deberta_v3_classification"
        (line,) = self.lines("study", model, *flags)
        for step in line["timed_steps"]:
            (equal,) = self.lines("study", model, *flags[:3], "--length", *step["lengths"])
            self.assertEqual(step["flops"], equal["flops"])
        self.assertLess(min(step["flops"] for step in line["timed_steps"]), line["flops"])

    def test_the_model_is_given_the_lengths(self):
        # Text rows have no targets to shrink, and the same seed gives the same tokens.
        ragged, equal = (
            self.study("deberta_masked_lm", "--checkpoint=none", low=low, high=12)[0]
            for low in (2, 12)
        )
        self.assertEqual(equal["lengths"], [12] * 3)
        self.assertNotEqual(ragged["gradient_digest"], equal["gradient_digest"])

    def test_targets_shrink_with_their_rows_but_not_in_generation(self):
        flags = ["t5_loss", "--checkpoint=none", "--target-length=10"]
        (line,) = self.study(*flags, low=1, high=30)
        for step in [line, *line["timed_steps"]]:
            for length, labels in zip(step["lengths"], step["target_lengths"], strict=True):
                self.assertAlmostEqual(labels, max(length / 3, 1), delta=1)
        (line,) = self.study(*flags, "--mode=generate", low=1, high=30)
        self.assertEqual(self.lengths(line, "target_lengths"), [[10] * 3] * 4)

    def test_a_dry_run_predicts_the_first_step_of_every_family(self):
        for model, low, high, more in [
            (TINY, 300, 900, ["--input-grad"]),
            (TINY, 300, 900, ["--mode=infer"]),
            ("sew_d_ctc", 400, 900, []),
            ("conformer_ctc_train", 9, 40, []),
            ("deberta_v2_question_answering", 1, 12, []),
            ("t5_loss", 1, 12, []),
        ]:
            with self.subTest(model):
                flags = [model, "--checkpoint=layers", *more]
                (real,) = self.study(*flags, low=low, high=high)
                (dry,) = self.study(*flags, "--dry-run", low=low, high=high)
                self.assertIn("lengths", dry)
                self.assertEqual({key: real[key] for key in dry}, dry)

    def test_the_largest_batch_runs_every_step_within_the_limit(self):
        flags = ["--length", 900, "--min-length", 300, "--memory-limit", "400kB"]
        (line,) = self.lines("study", TINY, *flags, "--checkpoint=none")
        self.assertGreater(line["batch"], 1)
        self.assertEqual([len(rows) for rows in self.lengths(line)], [line["batch"]] * 4)

    def test_equal_rows_print_no_lengths(self):
        (line,) = self.lines(*STUDY, "--checkpoint=none")
        self.assertFalse(line.keys() & {"lengths", "target_lengths", "timed_steps"})

    def test_a_bad_range_is_an_error(self):
        self.fails(2, "--min-length: 901 is more than --length, 900", *STUDY, "--min-length", 901)
        self.fails(2, "not a whole number from 1", *STUDY, "--min-length", 0)
        self.fails(1, "--min-length is 2, but the model needs at least", *STUDY, "--min-length", 2)


if __name__ == "__main__":
    unittest.main()
