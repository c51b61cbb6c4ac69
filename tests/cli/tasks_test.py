"""Tags, sets of labels and classes of clips; `encore evaluate`; and `--keep-best`."""

import json
import statistics
import unittest

import tiny_jobs
from harness_test import DEVICE, ProgramCase, read_safetensors, run
from tiny_jobs import SENTENCES, TEXTS

EXPECTED = json.loads((tiny_jobs.REFERENCE / "training/expected.json").read_text())
STEPS = 20 if DEVICE == "cpu" else 3  # the host-built device is slow


class TasksTest(ProgramCase):
    runs = 0

    def flags(self, model, table, *more):
        self.runs += "--resume" not in more
        self.out = self.folder / f"out{self.runs}"
        return ["train", model, "--data", table, "--out", self.out, *more]

    def train(self, *arguments):
        return self.lines(*self.flags(*arguments))

    def config(self):
        return json.loads((self.out / "config.json").read_text(encoding="utf-8"))

    def write(self, name, lines):
        (self.folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
        return self.folder / name

    def score(self, model, table, *more):
        return self.lines("evaluate", model, "--data", table, *more)[0]

    def test_tags_sets_and_clips_follow_pytorch(self):
        for job in tiny_jobs.FURTHER_JOBS:
            with self.subTest(job):
                more = ["--steps", STEPS, "--lr", EXPECTED["lr"], "--warmup", EXPECTED["warmup"]]
                lines = self.train(*tiny_jobs.lay_out(job, self.folder), *more)
                for line, loss in zip(lines, EXPECTED[job][:STEPS], strict=True):
                    self.assertAlmostEqual(line["loss"] / loss, 1, delta=1e-3)

    def test_every_form_of_tagged_sentences_gives_the_same_score(self):
        model, table = tiny_jobs.tags(self.folder)
        expected = self.score(model, table)
        self.assertEqual(expected["rows"], len(SENTENCES))
        ids = {"O": 0, "B-PER": 1, "I-PER": 2, "I-LOC": 3}

        def conll(name, line, *before):
            lines = list(before)
            for words, tags in SENTENCES:
                pairs = enumerate(zip(words, tags, strict=True), 1)
                lines += [*(line.format(i, word, tag) for i, (word, tag) in pairs), ""]
            return self.write(name, lines)

        def csv(name, cell):
            rows = [(cell(words), cell(tags)) for words, tags in SENTENCES]
            return tiny_jobs.write_table(self.folder / name, ["tokens", "ner_tags"], rows)

        numbered = [json.dumps({"tokens": w, "tags": [ids[x] for x in t]}) for w, t in SENTENCES]
        for form in [
            conll("2003.txt", "{1} NN B-NP {2}", "-DOCSTART- -X- -X- O", ""),
            conll("turned.conll", "{2} {1} checked"),
            conll("quoted.conll", '"{1}" "NN" "{2}"', '"-DOCSTART-" "-X-" "O"', '"" "" ""'),
            conll("quoted.tsv", '"{1}"\t"{2}"', '"token"\t"tag"'),
            conll("two.tsv", "{1}\t{2}", "token\ttag"),
            conll(
                "u.conllu", "{0}\t{1}\t_\t{2}\t_\t_\t0\tx\t_\t_", "# id = 1", "1-2\tab" + "\t_" * 8
            ),
            csv("json.csv", json.dumps),
            csv("pandas.csv", repr),
            csv("numpy.csv", lambda items: f"[{' '.join(map(ascii, items))}]"),
            csv("spaces.csv", " ".join),
            self.write("ids.jsonl", numbered),
        ]:
            self.assertEqual(self.score(model, form), expected, form.name)
        other = conll("third.conll", "{1} {2} B-NP")
        self.assertEqual(self.score(model, other, "--column", "ner_tags=2"), expected)

    def test_a_new_tagger_learns_its_sentences_even_when_they_are_split(self):
        model, table = tiny_jobs.classes(self.folder)[0], tiny_jobs.tags(self.folder)[1]
        more = ["--eval", table, "--lr=0.05", "--max-length", 8, "--steps", STEPS * 4, "--json"]
        result = run(*self.flags(model, table, *more))
        self.assertIn("split between words", result.stderr)
        self.assertEqual(self.config()["architectures"], ["DebertaV2ForTokenClassification"])
        self.assertEqual(sorted(self.config()["label2id"]), ["B-PER", "I-LOC", "I-PER", "O"])
        last, score = (
            json.loads(result.stdout.splitlines()[-1]),
            self.score(self.out, table, *more[3:5]),
        )
        self.assertEqual(score["rows"], len(SENTENCES))
        self.assertEqual(score["entity_f1"], last["entity_f1"])
        if DEVICE == "cpu":
            self.assertEqual(score["entity_f1"], 1)

    def test_a_head_is_never_silently_made_another_kind(self):
        tagger, tags = tiny_jobs.tags(self.folder)
        classifier, labels = tiny_jobs.classes(self.folder)
        multi, lists = tiny_jobs.sets(self.folder)
        self.fails(1, "tags tokens", *self.flags(tagger, labels))
        self.fails(1, "has lists of labels", *self.flags(classifier, lists))
        self.fails(1, "no trained head", "evaluate", classifier, "--data", tags)
        self.train(multi, labels)
        self.assertEqual(self.config()["problem_type"], "multi_label_classification")
        self.train(tagger, lists, "--new-head")
        self.assertEqual(self.config()["problem_type"], "multi_label_classification")
        self.assertEqual(self.config()["architectures"], ["BertForSequenceClassification"])

    def test_a_table_with_the_columns_of_two_tasks(self):
        model = tiny_jobs.classes(self.folder)[0]
        tags = [{"text": "a", "tokens": w, "labels": t} for w, t in SENTENCES]
        labelled = [row | {"label": x} for row, x in zip(tags, "aba", strict=True)]
        counted = [{"text": "a", "words": 1, "labels": x} for x in "aba"]
        for rows, flags, kind in [
            (tags, [], "Token"),
            (counted, [], "Sequence"),
            (labelled, [], "Sequence"),
            (labelled, ["--column", "ner_tags=labels"], "Token"),
        ]:
            self.train(model, self.write("a.jsonl", map(json.dumps, rows)), "--new-head", *flags)
            self.assertEqual(self.config()["architectures"], [f"DebertaV2For{kind}Classification"])

    def test_an_old_config_without_a_model_type_needs_only_that_set(self):
        model, table = tiny_jobs.tags(self.folder)
        expected = self.score(model, table)
        tiny_jobs.copy_model(model, model_type=None)
        self.fails(1, "model_type", "evaluate", model, "--data", table)
        self.assertEqual(self.score(model, table, "--set", "model_type=bert"), expected)
        for command in ("predict", "embed"):
            self.assertEqual(len(self.lines(command, model, "a", "--set", "model_type=bert")), 1)

    def test_bad_tags_and_lists_are_named_by_line(self):
        tagger, _ = tiny_jobs.tags(self.folder)
        rows = [(["a", "b"], ["O"]), (["a"], ["B-ORG"]), (["a", "b"], ["O", "O"])]
        table = self.write("a.jsonl", [json.dumps({"tokens": w, "ner_tags": t}) for w, t in rows])
        errors = run(*self.flags(tagger, table)).stderr.splitlines()
        self.assertIn("line 1: it has 2 tokens and 1 tags", errors[0])
        self.assertIn('line 2: the label "B-ORG"', errors[1])
        table = self.write("a.conll", ["a O", "b", "c O"])
        self.fails(1, "line 2: it has 1 columns", *self.flags(tagger, table))
        self.fails(1, "holds a JSON array", *self.flags(tagger, self.write("a.json", ["[{}]"])))
        table = self.write("a.csv", ["word,tag", "a,O", "b,B-PER"])
        self.fails(1, "one word in each row", *self.flags(tagger, table))
        multi, table = tiny_jobs.sets(self.folder, [*tiny_jobs.SETS[1:], '["yes", "n'])
        self.fails(1, "line 6: the label", *self.flags(multi, table))

    def test_every_form_of_a_set_of_labels_scores_as_predict_does(self):
        model, table = tiny_jobs.sets(self.folder)
        sets, names = [json.loads(cell) for cell in tiny_jobs.SETS], ["no", "so-so", "yes"]
        found = self.lines("predict", model, *TEXTS)
        given = [{name for name, p in line["scores"].items() if p > 0.5} for line in found]
        both = sum(len(a & set(b)) for a, b in zip(given, sets, strict=True))
        expected = self.score(model, table)
        self.assertEqual(expected["micro_f1"], 2 * both / sum(map(len, [*given, *sets])))
        for form in [
            sets,
            [[names.index(x) for x in row] for row in sets],
            [[float(x in row) for x in names] for row in sets],
        ]:
            rows = [json.dumps({"text": a, "labels": b}) for a, b in zip(TEXTS, form, strict=True)]
            self.assertEqual(self.score(model, self.write("a.jsonl", rows)), expected)

    def test_evaluate_agrees_with_what_the_other_commands_predict(self):
        model, table = tiny_jobs.classes(self.folder)
        given = [line["label"] for line in self.lines("predict", model, *TEXTS)]
        wanted = [
            x.upper() for x in [*given[:3], *("no" if x == "yes" else "yes" for x in given[3:])]
        ]
        table = tiny_jobs.classes(self.folder, wanted)[1]
        self.assertEqual(self.score(model, table, "--batch", 2)["accuracy"], 0.6)

        self.train(model, tiny_jobs.classes(self.folder, tiny_jobs.SCORES)[1], "--new-head")
        given = [line["score"] for line in self.lines("predict", self.out, *TEXTS)]
        pearson = statistics.correlation(given, tiny_jobs.SCORES)
        self.assertAlmostEqual(self.score(self.out, table)["pearson"], pearson, delta=1e-4)

        model, table = tiny_jobs.speech(self.folder)
        wer = self.lines("transcribe", model, "--data", table)[-1]["wer"]
        self.assertEqual(self.score(model, table)["wer"], wer)

        model, table = tiny_jobs.clip_classes(self.folder)
        given = [
            line["label"] for line in self.lines("predict", model, "--data", table, "--batch=2")
        ]
        right = sum(a == b for a, b in zip(given, tiny_jobs.CLIP_LABELS, strict=True))
        self.assertEqual(self.score(model, table)["accuracy"], right / 5)

        sources = ["text/tokenizers/v3", "text/models/answerer"]
        model = tiny_jobs.copy_model(self.folder / "answerer", *sources)
        answer = self.lines("predict", model, "Where?", "--pair", TEXTS[0])[0]["answer"]
        forms = [answer.upper() + "!", ["none", answer], {"text": [answer]}, "none"]
        rows = [
            json.dumps({"question": "Where?", "context": TEXTS[0], "answers": x}) for x in forms
        ]
        self.assertEqual(self.score(model, self.write("a.jsonl", rows))["exact_match"], 0.75)

    @unittest.skipUnless(DEVICE == "cpu", "the host-built device is too slow to learn a table")
    def test_exact_match_counts_what_generate_writes(self):
        model, table = tiny_jobs.rewriting(self.folder)
        last = self.train(model, table, "--eval", table, "--steps", 150, "--lr=0.02")[-1]
        given = [line["text"] for line in self.lines("generate", self.out, *TEXTS)]
        matches = sum(a == b for a, b in zip(given, tiny_jobs.TARGETS, strict=True))
        self.assertGreater(matches, 0)
        self.assertEqual(last["exact_match"], matches / 5)
        rows = zip(TEXTS, [*given[:2], "a", "b", given[4] + "s"], strict=True)
        table = tiny_jobs.write_table(table, ["text", "target"], rows)
        self.assertEqual(self.score(self.out, table)["exact_match"], 0.4)

    def test_a_speech_encoder_gets_a_head_for_its_clips_classes(self):
        _, table = tiny_jobs.clip_classes(self.folder)
        self.train(tiny_jobs.speech(self.folder)[0], table)
        self.assertEqual(self.config()["architectures"], ["Wav2Vec2ForSequenceClassification"])
        (line,) = self.lines("predict", self.out, self.folder / "0.wav")
        self.assertEqual(set(line["scores"]), set(tiny_jobs.CLIP_LABELS))

    def test_the_best_weights_are_kept_through_later_saves_and_a_resume(self):
        model, table = tiny_jobs.classes(self.folder)
        rows = zip(TEXTS, ["no", "yes", "yes", "so-so", "no"], strict=True)  # training unlearns it
        held_out = tiny_jobs.write_table(self.folder / "other.csv", ["text", "label"], rows)
        more = ["--lr=0.05", "--eval-every", 1, "--save-every", 2, "--keep-best", "--eval"]
        lines = self.train(model, table, *more, held_out, "--steps", 4)
        lines += self.train(model, table, *more, held_out, "--steps", 8, "--resume")
        best = max(lines, key=lambda line: (line["accuracy"], -line["eval_loss"]))
        self.assertLess(best["step"], 5)
        self.assertEqual([line for line in lines if line["best"]][-1], best)
        kept = self.out / "best"
        self.assertEqual(json.loads((kept / "encore_best.json").read_text())["step"], best["step"])
        self.assertEqual(self.score(kept, held_out)["loss"], best["eval_loss"])
        self.fails(1, "evaluation data", *self.flags(model, table, *more, table, "--resume"))
        self.train(model, table, "--lr=0.05", "--steps", best["step"])
        weights = [read_safetensors(x / "model.safetensors") for x in (kept, self.out)]
        self.assertEqual(*weights)
        self.fails(2, "--eval", *self.flags(model, table, "--keep-best"))


if __name__ == "__main__":
    unittest.main()
