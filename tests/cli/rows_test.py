"""A column or a value that changes what a row means is used, or named."""

import json
import struct
import unittest
import wave

import tiny_jobs
from harness_test import ProgramCase, run
from tiny_jobs import CLIP_LABELS, LABELS, TEXTS, TRANSCRIPTS, write_table

RATE = 16000


class RowsTest(ProgramCase):
    def write(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name

    def json_lines(self, rows):
        return self.write("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    def join_clips(self, name, numbers):
        """Writes those clips into one file, with a second of other sound after each. Returns each
        one's start and end in seconds."""
        times, frames = [], b""
        for i in numbers:
            with wave.open(str(self.folder / f"{i}.wav")) as clip:
                start = len(frames) / 2 / RATE
                frames += clip.readframes(RATE)
            times.append((start, len(frames) / 2 / RATE))
            frames += b"\0\x20\0\xe0" * (RATE // 2)
        with wave.open(str(self.folder / name), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes(frames)
        return times

    def test_RW1_an_unread_half_of_a_pair_is_named(self):
        model, _ = tiny_jobs.classes(self.folder)
        for name in ["question", "text_a", "Sentence 2", "claim"]:
            table = self.write("t.tsv", f"index\t{name}\tsentence\tlabel\n0\twho\tshe did\t1\n")
            self.fails(0, f'the column "{name}" is not read', "predict", model, "--data", table)
        pair = ["--data", table, "--column", "text=claim", "--column", "text_pair=sentence"]
        self.assertEqual(run("predict", model, *pair).stderr, "")
        (typed,) = self.lines("predict", model, "who", "--pair", "she did")
        self.assertEqual(self.lines("predict", model, *pair)[0]["logits"], typed["logits"])

    def test_RW2_a_duration_ends_the_clip(self):
        model, _ = tiny_jobs.speech(self.folder)
        rows = [
            {"audio_filepath": f"long{i}.wav", "text": text}
            | {"duration": self.join_clips(f"long{i}.wav", [i])[0][1]}
            for i, text in enumerate(TRANSCRIPTS)
        ]
        for more in ({"offset": 0}, {}):
            table = self.json_lines(row | more for row in rows)
            self.assertEqual(self.check_pytorch_loss("speech", model, table), "")

    def test_RW2_every_command_reads_segments_in_every_layout(self):
        model, whole = tiny_jobs.speech(self.folder)
        times = self.join_clips("all.wav", range(5))
        texts = [line.get("text") for line in self.lines("transcribe", model, "--data", whole)]
        score = self.lines("evaluate", model, "--data", whole)
        for names, cells, *flags in [
            (["offset", "duration"], lambda a, b: (a, b - a)),
            (["start", "end"], lambda a, b: (a, b)),
            (["Start Time", "End Time", "duration"], lambda a, b: (a, b, round(b - a, 2))),
            (["begin_time", "stop"], lambda a, b: (f"0:00:0{a:f}", f"{b:f}".replace(".", ","))),
            (["t0", "t1"], lambda a, b: (a, b), "--column", "offset=t0", "--column", "end=t1"),
        ]:
            rows = [("all.wav", x, *cells(*at)) for x, at in zip(TRANSCRIPTS, times, strict=True)]
            table = write_table(self.folder / "parts.csv", ["path", "text", *names], rows)
            with self.subTest(names):
                self.assertEqual(self.check_pytorch_loss("speech", model, table, *flags), "")
                self.assertEqual(self.lines("evaluate", model, "--data", table, *flags), score)
                lines = self.lines("transcribe", model, "--data", table, *flags)
                self.assertEqual([line.get("text") for line in lines], texts)
                self.assertAlmostEqual(lines[1]["offset"], times[1][0], delta=1e-6)

        model, whole = tiny_jobs.clip_classes(self.folder)
        rows = [("all.wav", x, *at) for x, at in zip(CLIP_LABELS, times, strict=True)]
        table = write_table(self.folder / "parts.csv", ["path", "label", "start", "end"], rows)
        self.check_pytorch_loss("clip_classes", model, table)
        logits = [
            [x["logits"] for x in self.lines("predict", model, "--data", t)] for t in (table, whole)
        ]
        self.assertEqual(*logits)

    def test_RW2_times_that_do_not_fit_the_file_are_named(self):
        model, _ = tiny_jobs.speech(self.folder)

        def manifest(**times):
            rows = [{"path": f"{i}.wav", "text": text} for i, text in enumerate(TRANSCRIPTS)]
            return self.json_lines([rows[0] | times, *rows[1:]])

        train = ["train", model, "--out", self.folder / "out", "--data"]
        self.fails(
            1,
            "ends at 0.056 s, but its segment runs from 12 to 13 s",
            *train,
            manifest(start=12, end=13),
        )
        self.fails(1, "--column offset=", "transcribe", model, "--data", manifest(start=12, end=13))
        self.check_pytorch_loss("speech", model, manifest(start=12, end=13), "--column", "offset=")
        self.fails(1, "from 0.01 to 1 s", *train, manifest(start=0.01, end=1))
        self.fails(
            0, "from 0.01 to 1 s", "transcribe", model, "--data", manifest(start=0.01, end=1)
        )
        for times, part in [
            ({"duration": 56}, "line 1: the file is shorter than the row says"),
            ({"start_ms": 10}, 'the column "start_ms" is not read'),
            ({"channel": 1}, 'the column "channel" is not read'),
        ]:
            self.assertIn(part, self.check_pytorch_loss("speech", model, manifest(**times)))
        for rounded in (0.05, 0.06, 0.1):  # the file has 0.05625 s
            self.assertEqual(
                self.check_pytorch_loss("speech", model, manifest(duration=rounded)), ""
            )

    def test_RW3_a_quoted_field_may_hold_tabs_and_line_breaks(self):
        model, _ = tiny_jobs.classes(self.folder)

        def read(text):
            result = run("tokenize", model, "--data", self.write("t.tsv", "label\ttext\n" + text))
            return result.stdout, result.stderr

        def typed(*texts):
            return run("tokenize", model, *texts).stdout

        letter = "Dear Ann,\n\tthanks for the fox."
        self.assertEqual(read(f'yes\t"{letter}"\nno\tA dog\n'), (typed(letter, "A dog"), ""))
        for text, texts, reading in [
            ('yes\t"a\n\nb\tc"\n', ["a\n\nb\tc"], "read as one field"),
            ('yes\t"a\nno\tb"\n', ['"a', 'b"'], "read as text"),
        ]:
            tokens, warnings = read(text)
            self.assertEqual(tokens, typed(*texts))
            self.assertRegex(warnings, f"line 2: a quote opens here .* {reading}")
        bare = ['"a', 'b"', 'say "c"']
        self.assertEqual(read("".join(f"no\t{text}\n" for text in bare)), (typed(*bare), ""))

    def test_RW4_a_second_header_in_another_order_is_an_error(self):
        model, _ = tiny_jobs.classes(self.folder)
        for header in ("label,text", "Label,Text"):
            table = self.write("t.csv", f"text,label\nA fox,yes\n{header}\nno,A dog\n")
            self.fails(1, "line 3 is a second header", "predict", model, "--data", table)

    def test_RW5_a_last_row_that_could_be_one_of_totals_is_an_example(self):
        model, _ = tiny_jobs.classes(self.folder)
        table = self.write("t.csv", "text,label\ngood,2\naverage,1\n")
        self.assertEqual(self.lines("evaluate", model, "--data", table)[0]["rows"], 2)

    def test_RW6_a_label_that_may_stand_for_none_is_named(self):
        def warnings(labels):
            return self.first_step(*tiny_jobs.classes(self.folder, labels), "--new-head")[1]

        self.assertIn("line 4: the label -1 becomes a class", warnings([0, 1, -1, 2, 0]))
        self.assertIn("line 6: the label - becomes a class", warnings([*LABELS[:4], "-"]))
        for scale in ([-1, 1, 1, -1, 1], [-2, -1, 0, 1, 2]):
            self.assertEqual(warnings(scale), "")
        model, _ = tiny_jobs.classes(self.folder)
        table = self.json_lines({"tokens": ["a", "b"], "ner_tags": x} for x in ([0, 1], [0, -100]))
        self.assertIn("line 2: the label -100", self.first_step(model, table, "--new-head")[1])

    def test_RW7_what_follows_a_whole_wav_leaves_its_loss_unchanged(self):
        model, table = tiny_jobs.speech(self.folder)
        item = struct.pack("<II", 300, 0) + b"Title\0" + b"\xe9" * 300

        def ape(flags):
            return b"APETAGEX" + struct.pack("<IIII8x", 2000, len(item) + 32, 1, flags)

        whole = (self.folder / "0.wav").read_bytes()
        for name, tail in {
            "APEv2": ape(0xA0000000) + item + ape(0x80000000),
            "APE without a header, and ID3v1": item + ape(0) + b"TAG" + bytes(125),
            "a chunk that is cut short": b"LIST" + struct.pack("<I", 5000) + item,
            "a chunk after padding": bytes(6) + b"JUNK" + struct.pack("<I", len(item)) + item,
            "padding": bytes(30000),
        }.items():
            with self.subTest(name):
                (self.folder / "0.wav").write_bytes(whole + tail)
                self.assertEqual(self.check_pytorch_loss("speech", model, table), "")
        (self.folder / "0.wav").write_bytes(whole + whole)
        self.fails(1, "goes on past", "train", model, "--data", table, "--out", self.folder / "out")

    def test_a_row_of_units_is_named(self):
        model, _ = tiny_jobs.classes(self.folder)
        rows = list(zip(TEXTS, tiny_jobs.SCORES, strict=True))
        for units in (["", "kg"], ["", "-"], ["(words)", "(points)"], ["words", "points"]):
            table = write_table(self.folder / "t.csv", ["text", "label"], [units, *rows])
            self.fails(0, "line 2 looks like a row of units", "predict", model, "--data", table)


if __name__ == "__main__":
    unittest.main()
