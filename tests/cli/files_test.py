"""Tables and model folders as people have them, through every command that reads them."""

import csv
import io
import json
import os
import shutil
import subprocess
import unittest
import wave

import tiny_jobs
from harness_test import CASES, DEVICE, STUDY, ProgramCase, command_line, read_safetensors, run

LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 377607901\n"
PAGE = "\n<!DOCTYPE html>\n<html><body>Not found</body></html>"
TEXTS = ['a "bad", cab', "café; face", "he had\na egg", "NA", "add chef"]


def as_saved(rows):
    """The same table as several programs write it: names, and bytes."""

    def text(table, **dialect):
        stream = io.StringIO()
        csv.writer(stream, **dialect).writerows(table)
        return stream.getvalue()

    header, *body = rows
    commas = [
        [str(x).replace(".", ",") if isinstance(x, float) else x for x in row] for row in body
    ]
    sheet = [["My data", ""], ["", ""], [name.upper() for name in header], *commas, ["", ""]]
    lines = (json.dumps(dict(zip(header, row, strict=True))) for row in body)
    return {
        "utf8.csv": text(rows, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
        "german.csv": ("sep=;\r\n" + text(sheet, delimiter=";")).encode("cp1252"),
        "unicode.txt": text(sheet, delimiter="\t").encode("utf-16"),
        "rows.json": "\r\n\r\n".join(lines).encode("utf-8-sig"),
    }


class FilesTest(ProgramCase):
    def results(self, command, model, *more):
        """The lines, without what differs from run to run or with a row's place."""
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        flags = {"train": ["--out", self.folder / "out"], "generate": ["--max-new-tokens", 3]}
        lines = self.lines(command, model, *more, *flags.get(command, []))
        return [{k: v for k, v in x.items() if k not in ("line", "seconds")} for x in lines]

    def test_every_command_reads_tables_as_spreadsheets_save_them(self):
        speech, classes, writer = (tiny_jobs.lay_out(x, self.folder)[0] for x in tiny_jobs.JOBS)
        clips = [["path", "text"], *([f"{i}.wav", text] for i, text in enumerate(TEXTS))]
        scores = [["text", "label"], *zip(TEXTS, tiny_jobs.SCORES, strict=True)]
        for command, model, rows, *flags in [
            ("transcribe", speech, clips),
            ("train", speech, clips),
            ("predict", classes, scores),
            ("train", classes, scores, "--new-head"),
            ("generate", writer, scores),
        ]:
            table = tiny_jobs.write_table(self.folder / "clean.csv", rows[0], rows[1:])
            expected = self.results(command, model, "--data", table, *flags)
            for name, content in as_saved(rows).items():
                with self.subTest(command, model=model.name, table=name):
                    (self.folder / name).write_bytes(content)
                    found = self.results(command, model, "--data", self.folder / name, *flags)
                    self.assertEqual(found, expected)

    def test_every_command_takes_the_encoding_of_its_tables(self):
        speech, classes, writer = (tiny_jobs.lay_out(x, self.folder)[0] for x in tiny_jobs.JOBS)
        listener = tiny_jobs.clip_classes(self.folder)[0]
        shutil.copy(self.folder / "0.wav", self.folder / "звук.wav")
        text = "path,text,label\nзвук.wav,«a» bad ёж,yes\n1.wav,№ he had,no\n"
        clean, table = self.folder / "clean.csv", self.folder / "russian.csv"
        clean.write_bytes(text.encode())
        table.write_bytes(text.encode("cp1251"))
        commands = ["predict", "embed", "tokenize", "evaluate", "train"]
        others = [("transcribe", speech), ("predict", listener), ("generate", writer)]
        for command, model in [*((x, classes) for x in commands), *others]:
            with self.subTest(command, model=model.name):
                found = self.results(command, model, "--data", table, "--encoding", "cp1251")
                self.assertEqual(found, self.results(command, model, "--data", clean))
        self.fails(0, "line 2 is not UTF-8", "predict", classes, "--data", table)
        self.fails(0, "with --encoding", "predict", classes, "--data", table)

        table.write_bytes("text,label\na,да\nb,нет\n".encode("cp1251"))
        out = self.folder / "resumed"
        train = ["train", classes, "--data", table, "--eval", table, "--out", out]
        self.lines(*train, "--new-head", "--encoding", "windows-1251")
        self.assertEqual(self.lines(*train, "--resume", "--steps", 2)[0]["step"], 2)
        labels = json.loads((out / "config.json").read_bytes())["label2id"]
        self.assertEqual(labels, {"да": 0, "нет": 1})

    def test_ST1_a_generation_setting_that_is_not_implemented_is_an_error(self):
        model, _ = tiny_jobs.rewriting(self.folder)
        file = model / "generation_config.json"
        settings = json.loads(file.read_text())
        for key, value in [("top_h", 0.4), ("watermarking_config", {"bias": 2})]:
            file.write_text(json.dumps(settings | {"do_sample": True, key: value}))
            self.fails(1, key, "generate", model, "a")

    def test_what_would_change_a_result_unseen_is_reported(self):
        model, _ = tiny_jobs.classes(self.folder)
        writer, _ = tiny_jobs.rewriting(self.folder)
        table = self.folder / "t.csv"
        train = ["train", model, "--data", table, "--new-head", "--out"]
        table.write_text("text,label\na,1.5\nb,2\nTotal,3.5\n")
        self.fails(0, "t.csv, line 4 looks like", *train, self.folder / "a")
        table.write_text("text,label\na b,x\na\u202fb,y\n", encoding="utf-8")
        self.fails(0, "line 3: the text has no-break spaces", *train, self.folder / "b")
        self.fails(0, "line 3: the text has no-break spaces", "predict", model, "--data", table)
        table.write_text("text\na\u00a0b\n", encoding="utf-8")  # these two normalizers map it
        self.assertEqual(run("generate", writer, "--data", table).stderr, "")
        self.assertEqual(run("predict", model, "--data", table).stderr, "")
        self.fails(0, "use --data", "predict", model, table)
        self.fails(1, "with --data", "transcribe", model, table)

    def test_a_path_that_plainly_means_a_model_loads_it(self):
        for job, command, argument in [
            ("speech", "transcribe", self.folder / "0.wav"),
            ("classes", "predict", "a dog"),
            ("rewriting", "generate", "a dog"),
            ("classes", "train", f"--data={self.folder / 'labels.csv'}"),
        ]:
            model, _ = tiny_jobs.lay_out(job, self.folder)
            expected = self.results(command, model, argument)
            cache = self.folder / command / "models--owner--name"
            for part in ["blobs", "refs", "snapshots/old", "snapshots/1234"]:
                (cache / part).mkdir(parents=True)
            (cache / "refs/main").write_text("1234")
            (cache / "blobs/5678.incomplete").write_text("")
            for file in sorted(model.iterdir()):
                shutil.copy(file, cache / "blobs")
                (cache / "snapshots/1234" / file.name).symlink_to(f"../../blobs/{file.name}")
            clone = shutil.copytree(model, self.folder / command / "clone")
            (clone / "config.json").write_bytes(
                (model / "config.json").read_text().encode("utf-8-sig")
            )
            (clone / "pytorch_model.bin").write_text(LFS)
            for name in ["._config.json", "._model.safetensors", ".DS_Store"]:
                (clone / name).write_bytes(b"\0\5\26\7")
            linked = cache / "snapshots/1234/model.safetensors"
            for path in [cache, linked, clone, clone / "config.json"]:
                with self.subTest(command, path=path):
                    self.assertEqual(self.results(command, path, argument), expected)
        self.fails(1, "is not what its folder loads", "predict", clone / "pytorch_model.bin", "a")
        self.fails(1, f"holds a model: give {clone}", "predict", clone.parent, "a")

    def test_a_clone_of_a_nemo_repository_is_its_archive(self):
        source = tiny_jobs.REFERENCE / "nemo"
        archive = shutil.copy(source / "striding.nemo", self.folder)
        (self.folder / "._striding.nemo").write_bytes(b"\0\5\26\7")
        expected = self.lines("transcribe", archive, source / "a.wav")
        self.assertEqual(self.lines("transcribe", self.folder, source / "a.wav"), expected)
        (self.folder / "striding.nemo").write_text(LFS)
        self.fails(1, "striding.nemo is a Git LFS", "transcribe", self.folder, source / "a.wav")

    def test_what_stands_in_for_a_file_is_named_with_its_remedy(self):
        for job, command, names in [
            ("speech", "transcribe", ["config.json", "vocab.json", "preprocessor_config.json"]),
            ("classes", "predict", ["model.safetensors", "spm.model", "tokenizer_config.json"]),
            ("rewriting", "generate", ["spiece.model", "generation_config.json"]),
        ]:
            for name in names:
                with self.subTest(command, name=name):
                    model, _ = tiny_jobs.lay_out(job, self.folder)
                    arguments = [command, model, self.folder / "0.wav"]
                    for content, remedy in [(LFS, "is a Git LFS pointer"), (PAGE, "is a web page")]:
                        (model / name).write_text(content)
                        self.fails(1, f"{name} {remedy}", *arguments)
                    (model / name).unlink()
                    (model / name).symlink_to("../../blobs/1234")
                    self.fails(1, f"{name} is a link to ../../blobs/1234", *arguments)
                    shutil.rmtree(model)

    def test_an_unfinished_download_is_named_with_its_remedy(self):
        model = shutil.copytree(CASES / "wav2vec2_sharded_eval", self.folder / "model")
        study = ["study", model, *STUDY[2:]]
        first, *others = sorted(model.glob("model-*"))
        first.write_bytes(first.read_bytes()[:-9])
        self.fails(1, first.name, *study)
        first.unlink()
        self.fails(1, f"{first.name} is missing from the {len(others) + 1} shards", *study)
        (model / "model.safetensors.index.json").unlink()
        self.fails(1, "fetch its index too", *study)
        for shard in others:
            shard.unlink()
        (model / "model.safetensors.incomplete").write_text("")
        self.fails(1, "model.safetensors.incomplete is an unfinished download", *study)
        (model / "model.safetensors").write_text("Entry not found")
        self.fails(1, "model.safetensors is a server's refusal", *study)
        (model / "config.json").unlink()
        self.fails(1, "has no config.json", *study)

    def test_bad_clips_cost_only_their_own_results_but_stop_training(self):
        model, table = tiny_jobs.speech(self.folder)
        expected = self.lines("transcribe", model, "--data", table)
        (self.folder / "1.wav").write_bytes(b"\0\0\0\x1cftypM4A isom")
        (self.folder / "3.wav").write_bytes((self.folder / "3.wav").read_bytes()[:1500])
        result = run("transcribe", model, "--data", table, "--batch", 3, "--json")
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        self.assertEqual([lines[i] for i in (0, 1, 3)], expected[0:5:2])
        self.assertRegex(result.stderr, "^error: .*line 3: .*1.wav.*ffmpeg.*\nwarning: .*3.wav is")
        self.assertEqual(result.returncode, 1)
        result = run("train", model, "--data", table, "--out", self.folder / "out")
        self.assertRegex(result.stderr, "^error: .*line 3: .*\nerror: .*line 5: .*cut short.*\n$")

    @unittest.skipUnless(DEVICE == "cpu", "it measures the host's memory")
    def test_an_hour_of_audio_takes_no_more_memory_than_six_minutes(self):
        model, _ = tiny_jobs.speech(self.folder)
        weights = model / "model.safetensors"
        for name, values in read_safetensors(weights).items():
            if name.endswith("out_proj.weight"):  # or attention gives every frame the same letter
                weights.write_bytes(weights.read_bytes().replace(values, bytes(len(values))))
        strides = json.loads((model / "config.json").read_text())["conv_stride"]
        sparse = f"conv_stride={[1000, *strides[1:]]}"
        second = tiny_jobs.write_clip(self.folder / "second.wav", 8000).read_bytes()[45::2]
        environment = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0"}

        def letters_and_kilobytes(minutes):
            with wave.open(str(self.folder / "long.wav"), "wb") as file:
                file.setparams((1, 1, 8000, 0, "NONE", ""))
                for _ in range(minutes):
                    file.writeframes(second * 60)
            command = command_line("transcribe", model, self.folder / "long.wav", "--set", sparse)
            with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
                text = process.stdout.read()
                _, status, usage = os.wait4(process.pid, 0)
            self.assertEqual(status, 0)
            return len(text), usage.ru_maxrss

        short, long = letters_and_kilobytes(6), letters_and_kilobytes(60)
        self.assertAlmostEqual(long[0] / short[0], 10, delta=0.5)
        self.assertLess(long[1] - short[1], 10_000)  # the hour's samples take 230 MB

    @unittest.skipUnless(DEVICE == "cpu", "it does not depend on the device")
    def test_lk3_flags_and_output_ignore_a_decimal_comma_locale(self):
        subprocess.run(
            ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", self.folder / "de"], check=True
        )
        german = ["env", f"LOCPATH={self.folder}", "LC_ALL=de"]
        self.assertEqual(subprocess.check_output([*german, "locale", "decimal_point"]), b",\n")

        def outputs(before):
            files = [self.folder / "report.html", self.folder / "trace.json"]
            flags = [*STUDY, "--dry-run", "--checkpoint", "budget:1.5GB", "--memory-limit", "2.5GB"]
            flags += ["--report", files[0], "--trace", files[1]]
            printed = [run(*flags, *more, before=before).stdout for more in ([], ["--json"])]
            self.assertEqual(json.loads(printed[1])["policy"], "budget:1.5GB")
            return [*printed, *(file.read_bytes() for file in files)]

        self.assertEqual(outputs(german), outputs([]))


if __name__ == "__main__":
    unittest.main()
