"""The program as scripts see it: its output, messages and exit status."""

import re
import shutil
import struct
import unittest

import tiny_jobs
from harness_test import CASES, DEVICE, POLICIES, STUDY, TINY, ProgramCase, read_safetensors, run


class ProgramTest(ProgramCase):
    def speech_model(self):
        return tiny_jobs.speech(self.folder, TINY.name)[0]

    def clip(self, name, samples):
        return tiny_jobs.write_clip(self.folder / name, samples)

    def test_study_policies_agree_and_the_dry_run_is_exact(self):
        flags = [*STUDY, "--freeze", "none", *(f"--checkpoint={policy}" for policy in POLICIES)]
        real, dry = self.lines(*flags), self.lines(*flags, "--dry-run")
        self.assertEqual([line["policy"] for line in real], POLICIES)
        self.assertEqual(len({line.pop("gradient_digest") for line in real}), 1)
        self.assertTrue(all(line.pop("step_seconds") > 0 for line in real))
        self.assertEqual(real, dry)

    def test_study_shows_dtypes_also_in_a_dry_run(self):
        flags = ["study", CASES / "conformer_ctc_train", "--batch", 2, "--length", 40, "--dtypes"]
        flags += ["--autocast", "bf16", "--checkpoint", "none"]
        policy, *modules = self.lines(*flags)
        self.assertEqual(self.lines(*flags, "--dry-run")[1:], modules)
        self.assertGreater(policy["weight_cast_bytes"], 0)
        island_off = self.lines(*flags, "--set", "fp32_subsampling=false")[1:]
        for lines, front in ((modules, "f32"), (island_off, "bf16")):
            types = {x["module"]: [x["input"], x["weight"], x["output"]] for x in lines}
            self.assertEqual(types["encoder.subsampling.layers.0"], [front] * 3)
            self.assertEqual(types["encoder.layers.1.self_attn.q_proj"], ["bf16"] * 3)
            self.assertEqual(types["encoder.layers.1"], ["bf16", None, "bf16"])

    def test_study_follows_the_seed(self):
        digests = [self.lines(*STUDY, "--seed", seed)[0]["gradient_digest"] for seed in (1, 1, 2)]
        self.assertEqual(digests[0], digests[1])
        self.assertNotEqual(digests[0], digests[2])

    def test_study_of_the_built_in_model(self):
        flags = ["study", "wav2vec2-base", "--batch", 2, "--length", 80000, "--dry-run"]
        none, cheap, layers = self.lines(*flags)
        self.assertEqual(none["parameter_bytes"], 4 * 94_396_320)  # transformers' count
        self.assertEqual(cheap["recomputed_flops"], 0)
        forced = self.lines(*flags, "--input-grad", "--checkpoint", "layers")[0]
        self.assertGreater(forced["peak_bytes"], layers["peak_bytes"])
        self.assertGreater(forced["flops"], layers["flops"])
        infer = self.lines(*flags, "--mode", "infer")[0]
        self.assertEqual((infer["tape_nodes"], infer["flops"]), (0, none["forward_flops"]))

    def test_study_takes_a_folder_with_only_a_config(self):
        shutil.copy(TINY / "config.json", self.folder)
        flags = [*STUDY[2:], "--dry-run"]
        self.assertEqual(
            self.lines("study", self.folder, *flags), self.lines("study", TINY, *flags)
        )

    def test_a_policy_that_does_not_fit_leaves_the_others_running(self):
        flags = [*STUDY, "--checkpoint", "none", "--checkpoint", "layers"]
        limit = self.lines(*flags, "--dry-run")[1]["peak_bytes"]
        none, layers = self.lines(*flags, "--memory-limit", limit, status=3)
        self.assertEqual(sorted(none), ["error", "policy"])
        self.assertEqual(layers["peak_bytes"], limit)
        self.fails(3, "limit of 1000", *STUDY, "--memory-limit", "1kB")

    def test_bad_usage_and_bad_input_get_one_message(self):
        self.fails(2, "command is required")
        self.fails(2, "--batch", "study", TINY, "--length", 900)
        self.fails(2, "--batch", "study", TINY, "--length", 900, "--batch", 0)
        self.fails(2, "none, cheap, layers", *STUDY, "--checkpoint", "all")
        self.fails(2, "not a size", *STUDY, "--memory-limit", "lots")
        self.fails(2, "unknown device", *STUDY, "--device", "tpu")
        self.fails(2, "audio file", "transcribe", TINY)
        self.fails(1, "cuda:99", *STUDY, "--device", "cuda:99")
        self.fails(1, "layers.7", *STUDY, "--freeze", "layers.7")
        self.fails(1, "layerdorp", *STUDY, "--set", "layerdorp=0")
        self.fails(1, "at least 30", "study", TINY, "--batch", 1, "--length", 29)
        self.fails(1, "absent", "study", self.folder / "absent", "--batch", 1, "--length", 900)
        self.fails(1, "vocab.json", "transcribe", TINY, self.clip("a.wav", 900))

    def test_dump_writes_the_expected_keys_without_reading_them(self):
        case = shutil.copytree(
            TINY, self.folder / "case", ignore=shutil.ignore_patterns("expected*")
        )
        self.assertEqual(self.lines("dump", case, "--out", self.folder / "out"), [])
        actual = read_safetensors(self.folder / "out")
        expected = read_safetensors(TINY / "expected.safetensors")
        self.assertEqual(actual.keys(), expected.keys())
        losses = [struct.unpack("<f", tensors["loss"])[0] for tensors in (actual, expected)]
        self.assertAlmostEqual(losses[0] / losses[1], 1, places=5)

    def test_transcribe_gives_the_same_text_alone_and_batched(self):
        model = self.speech_model()
        clips = [self.clip(f"{samples}.wav", samples) for samples in (900, 333, 1500)]
        alone = self.lines("transcribe", model, *clips)
        self.assertEqual([line["path"] for line in alone], list(map(str, clips)))
        self.assertTrue(all(line["text"] for line in alone))
        self.assertEqual(self.lines("transcribe", model, *clips, "--batch", 2), alone)

        manifest = self.folder / "clips.csv"
        manifest.write_text(f"path,said\n900.wav,{alone[0]['text'].lower()} extra\n")
        lines = self.lines("transcribe", model, "--data", manifest, "--column", "text=said")
        self.assertEqual(lines[0], {"path": "900.wav", "text": alone[0]["text"]})
        self.assertEqual(lines[1], {"wer": 1 / (len(alone[0]["text"].split()) + 1)})

    def test_a_bad_clip_does_not_lose_the_others(self):
        model, good = self.speech_model(), self.clip("line\nbreak\x1b.wav", 900)
        result = run("transcribe", model, self.clip("short.wav", 5), good, "--batch", 2)
        self.assertEqual(result.returncode, 1)
        self.assertIn("short.wav has 5 samples", result.stderr)
        self.assertEqual(len(result.stdout.splitlines()), 1)
        self.assertIn("line\\x0abreak\\x1b.wav\t", result.stdout)

    def test_a_long_clip_runs_in_windows_whose_frames_follow_on(self):
        model, _ = tiny_jobs.speech(self.folder, "sew_d_ctc")
        clips = [self.clip("short.wav", 900), self.clip("long.wav", 17000)]
        lines = self.lines("transcribe", model, *clips, clips[0], "--window", 1, "--batch", 3)
        self.assertEqual([line["path"] for line in lines], list(map(str, [*clips, clips[0]])))
        whole = self.lines("transcribe", model, clips[1])[0]["text"]
        self.assertAlmostEqual(len(lines[1]["text"]) / len(whole), 1, delta=0.25)

    def test_every_help_has_an_example_whose_flags_exist(self):
        overview = run("--help").stdout
        self.assertIn("Example:\n  encore ", overview)
        commands = re.findall(r"^  (\w+)  ", overview.split("Subcommands:")[1], re.MULTILINE)
        self.assertIn("selftest", commands)
        for command in commands:
            options, example = run(command, "--help").stdout.split(f"Example:\n  encore {command} ")
            for flag in re.findall(r"--[a-z-]+", example):
                self.assertIn(f"  {flag} ", options)

    def test_flags_for_a_gpu_warn_on_the_cpu(self):
        plain = self.lines(*STUDY)[0]["gradient_digest"]
        for flag in ("--tf32", "--nvtx"):
            result = run(*STUDY, flag, "--json")
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertEqual(f"{flag} has no effect" in result.stderr, DEVICE == "cpu")
            if DEVICE == "cpu" or flag == "--nvtx":
                self.assertIn(plain, result.stdout)

    def test_selftest_prints_a_line_for_each_kernel_and_dtype(self):
        lines = self.lines("selftest")
        self.assertTrue(all(line["ok"] is True and line["error"] < 0.1 for line in lines))
        attention = [line["dtype"] for line in lines if line["kernel"] == "attention_grad"]
        self.assertEqual(attention, ["f32", "bf16", "f16"])


if __name__ == "__main__":
    unittest.main()
