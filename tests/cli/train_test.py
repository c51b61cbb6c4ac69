"""`encore train`. MPIRUN, if it is set, names mpirun."""

import json
import os
import resource
import signal
import subprocess
import unittest

import tiny_jobs
from harness_test import DEVICE, ProgramCase, command_line, read_safetensors, run

EXPECTED = json.loads((tiny_jobs.REFERENCE / "training/expected.json").read_text())
RATE = ["--lr", EXPECTED["lr"], "--warmup", EXPECTED["warmup"]]
DROPOUT = ["--set", "hidden_dropout=0.1", "--set", "attention_dropout=0.1"]


class TrainTest(ProgramCase):
    runs = 0

    def flags(self, model, table, *more):
        """With a new folder, `self.out`, unless the flags resume."""
        self.runs += "--resume" not in more
        self.out = self.folder / f"out{self.runs}"
        rate = [] if "--lr=0.01" in more else RATE
        return ["train", model, "--data", table, "--out", self.out, *rate, *more]

    def train(self, *arguments):
        return self.lines(*self.flags(*arguments))

    def saved(self, name):
        return json.loads((self.out / name).read_text(encoding="utf-8"))

    def weights(self):
        return read_safetensors(self.out / "model.safetensors")

    def check_close(self, lines, losses):
        self.assertEqual([line["step"] for line in lines], list(range(1, len(losses) + 1)))
        for line, loss in zip(lines, losses, strict=True):
            self.assertAlmostEqual(line["loss"] / loss, 1, delta=1e-3)

    def test_twenty_steps_follow_pytorch(self):
        steps = 20 if DEVICE == "cpu" else 3  # the host-built device is slow
        for job in tiny_jobs.JOBS:
            lines = self.train(*tiny_jobs.lay_out(job, self.folder), "--steps", steps)
            self.check_close(lines, EXPECTED[job][:steps])

    def test_under_falling_limits_a_run_recomputes_and_then_splits(self):
        job = tiny_jobs.speech(self.folder)
        plain, dropped = (self.train(*job, "--steps", 3, *more) for more in ([], DROPOUT))
        weights, peak = self.weights(), plain[0]["peak_bytes"]
        lines = self.train(*job, "--steps", 3, *DROPOUT, "--memory-limit", peak * 85 // 100)
        self.assertEqual({line["recovered"] for line in lines}, {"recompute"})
        self.assertEqual([x["loss"] for x in lines], [x["loss"] for x in dropped])
        self.assertEqual(self.weights(), weights)
        lines = self.train(*job, "--steps", 3, "--memory-limit", peak * 32 // 100)
        self.assertEqual({line["recovered"] for line in lines}, {"split"})
        self.check_close(lines, [line["loss"] for line in plain])
        self.fails(3, "do not fit", *self.flags(*job, "--memory-limit", "60kB"))

    def test_a_row_that_cannot_fit_is_named_and_the_rest_are_trained_on(self):
        job = tiny_jobs.speech(self.folder)
        limit = self.train(*job)[0]["peak_bytes"]
        tiny_jobs.write_clip(self.folder / "2.wav", 90000)
        result = run(*self.flags(*job, "--memory-limit", limit, "--json"))
        self.assertEqual(json.loads(result.stdout)["recovered"], "skipped")
        self.assertIn("clips.csv, line 4", result.stderr)

    @unittest.skipUnless("MPIRUN" in os.environ, "the build has no MPI")
    def test_replicas_follow_one_process_and_only_the_first_prints(self):
        job = tiny_jobs.speech(self.folder)
        more = ["--steps", 4, "--batch", 4, "--eval", job[1], "--json"]
        alone = self.lines(*self.flags(*job, *more)[:-1])
        for replicas in ("2", "3"):
            mpirun = [os.environ["MPIRUN"], "-n", replicas]
            result = run(*self.flags(*job, *more), before=mpirun)
            self.assertEqual(result.returncode, 0, result.stderr)
            lines = [json.loads(line) for line in result.stdout.splitlines()]
            self.check_close(lines, [line["loss"] for line in alone])
            self.assertAlmostEqual(lines[-1]["eval_loss"] / alone[-1]["eval_loss"], 1, delta=1e-3)
        (self.folder / "1.wav").unlink()
        result = run(*self.flags(*job), before=mpirun)
        self.assertEqual((result.returncode, result.stderr.count("line 3")), (1, 1), result.stderr)

    def test_ctrl_c_and_a_full_disk_lose_nothing(self):
        job = [*tiny_jobs.speech(self.folder), "--batch", 2, *DROPOUT]
        command = command_line(*self.flags(*job, "--steps", 10**6, "--json"))
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            self.assertIn(b"--resume", process.communicate()[1])
        self.assertEqual(process.returncode, 130)
        stopped = self.saved("encore_run.json")["step"]

        def fill_disk():
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

        resumed = self.flags(*job, "--steps", stopped + 2, "--resume")
        result = run(*resumed, preexec_fn=fill_disk)
        self.assertEqual(result.returncode, 1)
        self.assertIn("cannot save", result.stderr)
        lines, weights = self.lines(*resumed), self.weights()
        whole = self.train(*job, "--steps", stopped + 2)
        self.assertEqual([x["loss"] for x in lines], [x["loss"] for x in whole[stopped:]])
        self.assertEqual(weights, self.weights())

    def test_nothing_else_is_overwritten(self):
        model, table = tiny_jobs.speech(self.folder)
        before = sorted(self.folder.rglob("*"))
        self.fails(1, "source model", "train", model, "--data", table, "--out", model, "--resume")
        self.fails(1, "not a training run", "train", model, "--data", table, "--out", self.folder)
        self.assertEqual(sorted(self.folder.rglob("*")), before)
        flags = self.flags(model, table)
        self.lines(*flags)
        self.fails(1, "already holds", *flags)
        tiny_jobs.clips(self.folder, tiny_jobs.TRANSCRIPTS[::-1])
        self.fails(1, "digest of the data", *flags, "--resume")

    def test_every_bad_row_is_named_before_the_first_step(self):
        job = tiny_jobs.speech(self.folder)
        (self.folder / "0.wav").unlink()
        (self.folder / "2.wav").write_text("not audio")
        tiny_jobs.write_clip(self.folder / "4.wav", 5)
        result = run(*self.flags(*job))
        self.assertEqual((result.returncode, result.stdout, self.out.exists()), (1, "", False))
        places = [line.split(": ")[1] for line in result.stderr.splitlines()]
        self.assertEqual(places, [f"{job[1]}, line {line}" for line in (2, 4, 6)])

    def test_doubtful_rows_are_reported(self):
        model, _ = tiny_jobs.speech(self.folder)
        table = tiny_jobs.clips(self.folder, ["a bad, café", "", "ab" * 40, "bee", "add"])
        result = run(*self.flags(model, table, "--max-length", 1400))
        self.assertEqual(result.returncode, 0, result.stderr)
        for part in ["line 2: these characters", ", É", "line 3: the transcript is empty"]:
            self.assertIn(part, result.stderr)
        self.assertIn("line 4: the transcript is too long", result.stderr)
        self.assertIn("line 6: the clip is longer", result.stderr)
        self.fails(1, "--new-head", *self.flags(model, tiny_jobs.clips(self.folder, ["да нет"])))

    def test_a_pretraining_folder_learns_cyrillic_with_a_vocabulary_of_its_own(self):
        model = tiny_jobs.copy_model(
            self.folder / "bare",
            "cases/wav2vec2_large_ctc",
            architectures=["Wav2Vec2ForPreTraining"],
        )
        raw = (model / "model.safetensors").read_bytes()
        (model / "model.safetensors").write_bytes(raw.replace(b"lm_head.", b"project."))
        texts = ["да нет", "мои\u0306 ёж"]
        table = tiny_jobs.clips(self.folder, texts)
        steps = 300 if DEVICE == "cpu" else 1
        lines = self.train(model, table, "--steps", steps, "--lr=0.01", "--eval", table)
        self.assertEqual(
            set(self.saved("vocab.json")) - {"<pad>", "<s>", "</s>", "<unk>"}, set("|данетмойёж")
        )
        self.assertEqual(self.saved("config.json")["architectures"], ["Wav2Vec2ForCTC"])
        *heard, score = self.lines("transcribe", self.out, "--data", table)
        self.assertEqual(score["wer"], lines[-1]["wer"])
        if steps > 1:
            self.assertEqual([line["text"] for line in heard], ["да нет", "мой ёж"])

    def test_conformers_train_from_folders_and_archives(self):
        table = tiny_jobs.clips(self.folder, ["the cat", "a hat"], scale=20)
        for name in ["parakeet", "dw_striding.nemo", "striding.nemo"]:
            source = tiny_jobs.REFERENCE / "nemo" / name
            self.train(source, table, "--new-head")
            self.assertEqual(self.saved("config.json")["vocab_size"], len(set("the cat")) + 1)
            (line,) = self.train(source, table, "--eval", table)
            score = self.lines("transcribe", self.out, "--data", table)[-1]
            self.assertEqual((line["loss"] > 0, line["wer"]), (True, score["wer"]))

    def test_labels_are_matched_or_sorted_and_fractions_mean_regression(self):
        job = tiny_jobs.classes(self.folder, ["b", "NA", "007", "b", "ä"])
        result = run(*self.flags(*job))
        self.assertEqual((result.returncode, result.stderr.count("--new-head")), (1, 5))
        (line,) = self.train(*job, "--new-head", "--eval", job[1])
        self.assertEqual(self.saved("config.json")["label2id"], {"007": 0, "NA": 1, "b": 2, "ä": 3})
        guesses = [x["label"] for x in self.lines("predict", self.out, "--data", job[1])]
        right = sum(a == b for a, b in zip(guesses, ["b", "NA", "007", "b", "ä"], strict=True))
        self.assertEqual(line["accuracy"], right / 5)

        points = self.train(*tiny_jobs.classes(self.folder, tiny_jobs.SCORES), "--new-head")
        self.assertEqual(self.saved("config.json")["problem_type"], "regression")
        commas = [str(score).replace(".", ",") for score in tiny_jobs.SCORES]
        self.assertEqual(self.train(*tiny_jobs.classes(self.folder, commas), "--new-head"), points)
        for labels, part in [
            ([1.5, "N/A", 2, 3, 4], "line 3"),
            ([1, "1,250", 2, 3, 4], "thousands"),
            (["0,5", "1.250", 2, 3, 4], "thousands"),
            ([1, "12.5%", 2, 3, 4], "not a plain number"),
        ]:
            self.fails(1, part, *self.flags(*tiny_jobs.classes(self.folder, labels), "--new-head"))

    def test_labels_are_read_as_they_look_and_slips_are_reported(self):
        def train(labels, *more):
            return self.train(*tiny_jobs.classes(self.folder, labels), *more)

        for typed, clean, *more in [
            (
                ["a\u00a0b", "a  b", "e\u0301", "é\u200b", "c"],
                ["a b", "a b", "é", "é", "c"],
                "--new-head",
            ),
            (["1\u202f234,5", 2, 3, 4, 5], [1234.5, 2, 3, 4, 5], "--new-head"),
            ([0.0, 1.0, 2.0, 1.0, 0.0], [0, 1, 2, 1, 0]),
        ]:
            self.assertEqual(train(typed, *more), train(clean, *more))
        for labels, part in [
            (["yes", "no", "Yes", "no", "no"], "line 4: the label is an earlier one"),
            ([1, 2, 3, "n/a", 2], "line 5: the label is not a number"),
        ]:
            self.fails(0, part, *self.flags(*tiny_jobs.classes(self.folder, labels), "--new-head"))

    def test_a_trained_t5_generates(self):
        self.train(*tiny_jobs.rewriting(self.folder))
        self.assertEqual(len(self.lines("generate", self.out, "a", "b")), 2)


if __name__ == "__main__":
    unittest.main()
