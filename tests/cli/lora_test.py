"""`encore train --lora`, adapter folders, and `encore merge`."""

import json
import os
import shutil
import unittest

import tiny_jobs
from harness_test import DEVICE, ProgramCase, read_safetensors, run


class LoraTest(ProgramCase):
    def flags(self, job, out, *more):
        model, table = job
        return ["train", model, "--data", table, "--out", self.folder / out, "--lr=0.02", *more]

    def adapter(self, out):
        return read_safetensors(self.folder / out / "adapter_model.safetensors")

    def test_an_adapter_and_its_merged_folder_score_as_training_did(self):
        nemo = tiny_jobs.REFERENCE / "nemo/dw_striding.nemo"
        jobs = {name: tiny_jobs.lay_out(name, self.folder) for name in tiny_jobs.JOBS}
        jobs["tags"] = tiny_jobs.tags(self.folder)
        if DEVICE == "cpu":  # the host-built device is slow
            (self.folder / "long").mkdir()
            jobs["nemo"] = (nemo, tiny_jobs.clips(self.folder / "long", scale=9))
        for name, job in jobs.items():
            with self.subTest(name):
                more = ["--lora", 2, "--lora-target", "all-linear", "--steps", 3, "--eval", job[1]]
                more += ["--new-head"] * (name == "nemo")
                last = self.lines(*self.flags(job, f"{name}-lora", *more))[-1]
                adapter, merged = self.folder / f"{name}-lora", self.folder / f"{name}-merged"
                self.assertFalse({"config.json", "model.safetensors"} & set(os.listdir(adapter)))
                self.lines("merge", adapter, "--out", merged)
                for model in (adapter, merged):
                    (score,) = self.lines("evaluate", model, "--data", job[1])
                    self.assertAlmostEqual(score["loss"] / last["eval_loss"], 1, delta=1e-4)

    def test_every_command_takes_an_adapter_with_only_pefts_files(self):
        jobs = {name: tiny_jobs.lay_out(name, self.folder) for name in tiny_jobs.JOBS}
        for name, command, text, key in [
            ("speech", "transcribe", self.folder / "0.wav", "text"),
            ("rewriting", "generate", "A lazy dog", "tokens"),
            ("classes", "tokenize", "A lazy dog", "ids"),
            ("classes", "predict", "A lazy dog", "label"),
        ]:
            out = self.folder / command
            self.lines(*self.flags(jobs[name], command, "--lora", 2, "--steps", 2))
            self.lines("merge", out, "--out", f"{out}-merged")
            for file in out.iterdir():
                if not file.name.startswith("adapter_"):
                    file.unlink()
            found = [self.lines(command, model, text)[0][key] for model in (out, f"{out}-merged")]
            self.assertEqual(*found)
        one, other = (self.lines("embed", x, "a")[0]["embedding"] for x in (out, f"{out}-merged"))
        self.assertLess(max(abs(a - b) for a, b in zip(one, other, strict=True)), 1e-4)
        size = ["--batch", 2, "--length", 9, "--checkpoint", "layers"]
        real = self.lines("study", out, *size)[0]
        dry = self.lines("study", jobs["classes"][0], *size, "--lora", 2, "--dry-run")[0]
        self.assertEqual([real["flops"], real["peak_bytes"]], [dry["flops"], dry["peak_bytes"]])
        shutil.move(jobs["classes"][0], self.folder / "elsewhere")
        self.fails(1, "base_model_name_or_path", "predict", out, "a")

    def test_budgets_offloading_and_resuming_keep_the_bits(self):
        job = tiny_jobs.speech(self.folder)
        more = ["--lora", 2, "--lora-dropout", 0.1, "--set", "hidden_dropout=0.1", "--batch", 2]
        peak = max(x["peak_bytes"] for x in self.lines(*self.flags(job, "a", *more, "--steps", 4)))
        budget = ["--checkpoint", f"budget:{peak * 8 // 10}"]
        offload = ["--memory-limit", peak // 2, "--offload", self.folder]
        for out, flags in {"budget": budget, "offload": offload}.items():
            lines = self.lines(*self.flags(job, out, *more, "--steps", 4, *flags))
            self.assertLessEqual(max(x["peak_bytes"] for x in lines), peak * 8 // 10)
            self.assertEqual(self.adapter(out), self.adapter("a"))
        self.lines(*self.flags(job, "b", *more, "--steps", 2))
        resumed = ["--steps", 4, "--resume"]
        self.fails(1, "is now rank 3", *self.flags(job, "b", "--lora", 3, *more[2:], *resumed))
        self.lines(*self.flags(job, "b", *resumed))
        self.assertEqual(self.adapter("b"), self.adapter("a"))

    def test_an_adapter_is_trained_further_and_keeps_its_base(self):
        job = tiny_jobs.classes(self.folder)
        targets = ["--lora", 2, "--lora-alpha", 3, "--lora-target", "key_proj, value_proj"]
        self.lines(*self.flags(job, "first", *targets, "--steps", 2, "--new-head"))
        again = (self.folder / "first", job[1])
        self.lines(*self.flags(again, "second", "--steps", 2))
        one, other = (
            json.loads((self.folder / x / "adapter_config.json").read_text())
            for x in ("first", "second")
        )
        self.assertEqual(one, other)
        expected = {"r": 2, "lora_alpha": 3, "target_modules": ["key_proj", "value_proj"]}
        expected |= {"modules_to_save": ["classifier", "pooler"], "task_type": "SEQ_CLS"}
        self.assertEqual(one, one | expected | {"base_model_name_or_path": str(job[0])})
        self.assertEqual(self.adapter("first").keys(), self.adapter("second").keys())
        self.assertNotEqual(self.adapter("first"), self.adapter("second"))
        tokenizer = json.loads((self.folder / "second/tokenizer_config.json").read_text())
        self.assertEqual(tokenizer["tokenizer_class"], "DebertaV2Tokenizer")
        self.fails(1, "merge it first", *self.flags(again, "third", "--lora", 4))
        self.fails(1, "never overwritten", *self.flags(again, "classes"))

    def test_bert_base_trains_in_little_more_than_its_weights(self):
        size = ["study", "bert-base", "--batch=16", "--length=128", "--dry-run"]
        weights = self.lines(*size, "--checkpoint=none")[0]["parameter_bytes"]
        policies = ["--checkpoint=layers", f"--checkpoint=budget:{weights * 5 // 4}"]
        layers, budget = self.lines(*size, "--lora=8", "--optimizer=adamw", *policies)
        self.assertLessEqual(layers["peak_bytes"], 1.5 * weights)
        self.assertLessEqual(budget["peak_bytes"], 1.25 * weights)

    def test_mistakes_are_named(self):
        job = tiny_jobs.classes(self.folder)
        self.fails(1, "end in dense,", *self.flags(job, "a", "--lora", 2, "--lora-target", "q"))
        self.fails(1, "--freeze none", *self.flags(job, "a", "--lora", 2, "--freeze", "none"))
        self.fails(2, "--lora", *self.flags(job, "a", "--lora-alpha", 2))
        self.fails(1, "not an adapter", "merge", job[0], "--out", self.folder / "merged")
        self.lines(*self.flags(job, "a", "--lora", 2))
        self.fails(1, "will not be overwritten", "merge", self.folder / "a", "--out", job[0])

    @unittest.skipUnless("MPIRUN" in os.environ, "the build has no MPI")
    def test_replicas_follow_one_process_and_resume(self):
        job = tiny_jobs.classes(self.folder)
        more = ["--lora", 2, "--batch", 4, "--eval", job[1], "--keep-best", "--json"]
        alone = self.lines(*self.flags(job, "a", *more[:-1], "--steps", 4))
        mpirun = [os.environ["MPIRUN"], "-n", "2"]
        lines = []
        for steps in (2, 4):
            flags = ["--steps", steps, "--resume", "--shard-optimizer"]
            result = run(*self.flags(job, "b", *more, *flags), before=mpirun)
            self.assertEqual(result.returncode, 0, result.stderr)
            lines += map(json.loads, result.stdout.splitlines())
        for one, other in zip(lines, alone, strict=True):
            self.assertAlmostEqual(one["loss"] / other["loss"], 1, delta=1e-3)
        self.assertEqual(lines[-1]["macro_f1"], alone[-1]["macro_f1"])
        self.assertEqual(self.adapter("b/best").keys(), self.adapter("a").keys())


if __name__ == "__main__":
    unittest.main()
