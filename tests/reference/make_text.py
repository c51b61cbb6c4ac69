#!/usr/bin/env python3
"""Write tests/reference/text: tiny tokenizers and models, and what transformers makes of them.

With --published DIR, write DIR/reference/text/tokenizers for full-size vocabularies from the hub
and many more lines. The tokenizer tests read those when ENCORE_TEST_DATA is DIR.
"""

import argparse
import base64
import io
import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from transformers import AutoTokenizer

OUT = Path(__file__).resolve().parent / "text"
SENTENCES = """
The quick brown fox doesn't jump over the lazy dog. Zoë and José met at a café in Paris,
on 12 March 2021! It's what they'd hoped for: naïve, über-cool (and cheap). Where did
the other three go? We're sure that I'll translate English to German for $40.50 each.
"""
PROSE = SENTENCES.split()
ODDITIES = [
    *["e\u0301", "cafe\u0301", "a\u0323\u0308", "a\u0308\u0323", "\u0301", "\u0344", "Å\u212b"],
    *["İstanbul", "ΟΔΟΣ", "Straße", "ǅ", "Привет", "مرحبا", "שָׁלוֹם", "हिन्दी", "\u0958", "น้ำ"],
    *["你好世界", "東京タワー。", "한국어", "\u1112\u1161\u11ab", "ｶﾞ", "ＡＢＣ１", "\uf900", "𠀀"],
    *[
        "😀",
        "👨\u200d👩\u200d👧",
        "👍🏽",
        "🇫🇷",
        "❤\ufe0f",
        "1\ufe0f\u20e3",
        "ﬁn",
        "½",
        "x²",
        "™",
        "…",
    ],
    *["\x00", "\x01", "\x1b[0m", "\x1f", "\x7f", "\x85", "\xad", "\u180e", "\u200b", "\ufeff"],
    *["\ufffd", "\ue000", "▁", "▁▁a", "Ġ", "—", "“so”", "a+b=c", "...", " .", " n't", "<0x41>"],
    *["[CLS]", "[SEP]", "[MASK]", "[UNK]", "[PAD]", "[mask]", "[MASK", "</s>", "<s>", "<unk>"],
    *["<pad>", "<mask>", "<extra_id_0>", "<extra_id_2>", "<extra_id_100>", "<sep>", "<both>"],
    *["NewWord", "newword", "solo", "a" * 40, "https://a.b/c?d=e"],
]
GAPS = [" "] * 12 + [""] * 5 + ["  ", "   ", "\t", "\n", "\r\n", " \n ", "\xa0", "\u3000", "\u2028"]
# Source and replacement, in hexadecimal: a small part of what published models normalise.
RULES = ["1\t", "7F\t", "9\t20", "A0\t20", "200B\t20", "FB01\t66 69", "BD\t31 2044 32"]
RULES += ["65 301\tE9", "2026\t2E 2E 2E", "FF21\t41", "2581\t20", "FF76 FF9E\t30AC"]
ROLES = {"bos_token": "<s>", "eos_token": "</s>", "cls_token": "<s>", "sep_token": "</s>"}
ROLES |= {"unk_token": "<unk>", "pad_token": "<pad>", "mask_token": "<mask>"}
PUBLISHED = [f"google-bert/bert-base-{kind}" for kind in ["uncased", "multilingual-cased"]]
PUBLISHED += ["dslim/bert-base-NER", "distilbert/distilbert-base-cased-distilled-squad"]
PUBLISHED += ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
PUBLISHED += ["sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]
PUBLISHED += ["cross-encoder/nli-deberta-v3-xsmall"]


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n")


def make_lines(count: int, rng: random.Random) -> list[str]:
    """Every oddity is in some line."""
    lines = ["", " ", "  a  ", "\n"]
    pool: list[str] = []
    while len(lines) < count:
        pool = pool if len(pool) >= 4 else rng.sample(ODDITIES, len(ODDITIES)) + pool
        words = [pool.pop() for _ in range(rng.randint(2, 4))] + rng.choices(PROSE, k=3)
        rng.shuffle(words)
        line = "".join(word + rng.choice(GAPS) for word in ["", *words])
        lines.append(line.strip() if rng.random() < 0.5 else line)
    return lines


def train_sentencepiece(scratch: Path, **settings: Any) -> bytes:
    (scratch / "rules.tsv").write_text("\n".join(RULES) + "\n")
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(PROSE), " ".join(PROSE).lower(), "你好 ガ 한 ä ạ σ"] * 3),
        model_writer=file,
        normalization_rule_tsv=str(scratch / "rules.tsv"),
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        **settings,
    )
    model = transformers.convert_slow_tokenizer.import_protobuf().ModelProto()
    model.ParseFromString(file.getvalue())
    model.normalizer_spec.ClearField("normalization_rule_tsv")  # a path of this run
    return bytes(model.SerializeToString())


def lay_out(folder: Path, model_type: str, files: dict[str, Any]) -> Path:
    folder.mkdir(parents=True)
    for name, content in ({"config.json": {"model_type": model_type}} | files).items():
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            write_json(folder / name, content)
    return folder


def save_again(source: Path, folder: Path) -> Path:
    """As transformers 5 saves it, with tokens that a user added."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.add_tokens(["NewWord", tokenizers.AddedToken("solo", single_word=True)])
    both = tokenizers.AddedToken("<both>", lstrip=True, rstrip=True, special=True)
    tokenizer.add_special_tokens({"extra_special_tokens": [both]}, False)
    tokenizer.save_pretrained(folder)
    shutil.copy(source / "config.json", folder)
    write_json(folder / "tokenizer.json", json.loads((folder / "tokenizer.json").read_text()))
    return folder


def as_described(source: Path, folder: Path, **changes: Any) -> None:
    description = json.loads((source / "tokenizer.json").read_text()) | changes
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    lay_out(folder, "deberta-v2", {"tokenizer.json": description, "tokenizer_config.json": config})


def with_normalizers(source: Path, folder: Path, *steps: dict[str, Any]) -> None:
    """With a normalizer other than the one that transformers' class for the model makes."""
    file = shutil.copytree(source, folder) / "tokenizer.json"
    normalizer = {"type": "Sequence", "normalizers": steps}
    write_json(file, json.loads(file.read_text()) | {"normalizer": normalizer})


def character_map_in(spm: bytes) -> bytes:
    model = transformers.convert_slow_tokenizer.import_protobuf().ModelProto()
    model.ParseFromString(spm)
    return bytes(model.normalizer_spec.precompiled_charsmap)


def load_tokenizer(folder: Path, **options: Any) -> Any:
    """transformers' tokenizer, with the normalizer in the model's own files, which it ignores."""
    tokenizer = AutoTokenizer.from_pretrained(folder, **options)
    backend = tokenizer.backend_tokenizer
    if (folder / "tokenizer.json").exists():
        backend.normalizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").normalizer
    elif (folder / "spm.model").exists():
        steps = list(backend.normalizer)
        table = character_map_in((folder / "spm.model").read_bytes())
        steps.insert(int(tokenizer.do_lower_case), tokenizers.normalizers.Precompiled(table))
        backend.normalizer = tokenizers.normalizers.Sequence(steps)
    return tokenizer


def flags(content: str, **changes: bool) -> dict[str, Any]:
    usual = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    return {"content": content} | usual | changes


def make_tiny_tokenizers(out: Path, scratch: Path) -> None:
    ids = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3, "user_defined_symbols": ["<sep>"]}
    names = {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    spm = train_sentencepiece(scratch, vocab_size=400, byte_fallback=True, **ids, **names)
    published = {"do_lower_case": False, "vocab_type": "spm"}
    v3 = lay_out(out / "v3", "deberta-v2", {"spm.model": spm, "tokenizer_config.json": published})
    size = len(sentencepiece.SentencePieceProcessor(model_proto=spm))
    options = {"do_lower_case": True, "split_by_punct": True, "add_prefix_space": False}
    older = {
        "spm.model": spm,
        "tokenizer_config.json": options | {"truncation_side": "left"},
        "added_tokens.json": {"NewWord": size + 1, "[MASK]": size},
        "special_tokens_map.json": {"mask_token": flags("[MASK]", lstrip=True)},
    }
    lay_out(out / "v2-options", "deberta-v2", older)
    by_id = {size: flags("[MASK]", special=True), size + 1: flags("solo", rstrip=True)}
    config: dict[str, Any] = {"added_tokens_decoder": by_id, "extra_special_tokens": {}}
    config |= {"tokenizer_class": "DebertaV2TokenizerFast", "clean_up_tokenization_spaces": True}
    lay_out(
        out / "v3-saved-by-4", "deberta-v2", {"spm.model": spm, "tokenizer_config.json": config}
    )
    saved = save_again(v3, out / "v3-saved")
    table = base64.b64encode(character_map_in(spm)).decode()
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    squeeze = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
    precompiled = {"type": "Precompiled", "precompiled_charsmap": table}
    with_normalizers(saved, out / "v3-normalizer", strip, precompiled, squeeze)
    model = json.loads((saved / "tokenizer.json").read_text())["model"] | {"byte_fallback": True}
    steps = [{"type": "Strip", "strip_left": True, "strip_right": True}, {"type": "NFKC"}]
    steps += [{"type": "Replace", "pattern": {"String": "..."}, "content": "(so on)"}]
    normalizer = {"type": "Sequence", "normalizers": steps}
    as_described(saved, out / "described-unigram", model=model, normalizer=normalizer)

    spiece = train_sentencepiece(scratch, vocab_size=150, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    lay_out(out / "t5", "t5", {"spiece.model": spiece})
    config = {"extra_ids": 3, "additional_special_tokens": [f"<extra_id_{i}>" for i in range(3)]}
    config |= {"model_max_length": 512}
    files = {"spiece.model": spiece, "tokenizer_config.json": config}
    save_again(lay_out(out / "t5-options", "t5", files), out / "t5-saved")
    nmt: list[dict[str, Any]] = [{"type": "Nmt"}, {"type": "NFKC"}, squeeze, {"type": "Lowercase"}]
    with_normalizers(out / "t5-saved", out / "t5-normalizer", *nmt)

    pairs = tokenizers.ByteLevelBPETokenizer()
    special = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
    text = [" ".join(PROSE), "aaaaaaaa     你好"] * 2
    pairs.train_from_iterator(text, 400, special_tokens=special, show_progress=False)
    v1 = lay_out(out / "v1", "deberta", {"tokenizer_config.json": {"do_lower_case": False}})
    pairs.save_model(str(v1))
    mask = {"__type": "AddedToken"} | flags("[MASK]", lstrip=True, normalized=True)
    options_folder = shutil.copytree(v1, out / "v1-options")
    config = {"add_prefix_space": True, "mask_token": mask, "clean_up_tokenization_spaces": True}
    write_json(options_folder / "tokenizer_config.json", config)
    saved = save_again(v1, out / "v1-saved")
    as_described(saved, out / "described-bpe", post_processor=None, normalizer={"type": "NFD"})
    make_bert_family_tokenizers(out, scratch)


def make_bert_family_tokenizers(out: Path, scratch: Path) -> None:
    # The trainer of word pieces is not repeatable, so these are whole words and single letters.
    letters = sorted(set(SENTENCES.lower() + "你好σοςᄒ\u1161" + SENTENCES) - set(" \n"))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    tokens += sorted({word for word in PROSE if word.isalpha()} - set(letters)) + ["##ing", "##aaa"]
    lines = ("\r\n".join(tokens) + "\r\n").encode()
    lay_out(out / "bert", "bert", {"vocab.txt": lines})
    config = {"do_lower_case": False, "strip_accents": True, "tokenize_chinese_chars": False}
    files = {"vocab.txt": lines, "tokenizer_config.json": config}
    saved = save_again(lay_out(out / "bert-options", "distilbert", files), out / "bert-saved")
    plain = [{"type": "NFD"}, {"type": "Lowercase"}, {"type": "StripAccents"}]
    with_normalizers(saved, out / "bert-normalizer", *plain, {"type": "Prepend", "prepend": " "})
    ends = {"cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    as_described(
        saved, out / "described-wordpiece", post_processor={"type": "BertProcessing"} | ends
    )

    pairs = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    text = [" ".join(PROSE), "aaaaaaaa     你好"] * 2
    pairs.train_from_iterator(text, 330, special_tokens=special, show_progress=False)
    roberta = lay_out(out / "roberta", "roberta", {})
    pairs.save_model(str(roberta))
    mask = {"__type": "AddedToken"} | flags("<mask>", lstrip=True)
    options = shutil.copytree(roberta, scratch / "roberta-options")
    write_json(options / "tokenizer_config.json", {"add_prefix_space": True, "mask_token": mask})
    as_described(save_again(options, out / "roberta-saved"), out / "described-roberta")

    model = train_sentencepiece(scratch, vocab_size=150)
    lay_out(out / "xlm-roberta", "xlm-roberta", {"sentencepiece.bpe.model": model})


def fetch_published_tokenizers(out: Path) -> None:
    def fetch(model: str, *names: str) -> dict[str, Any]:
        return {name: Path(hf_hub_download(model, name)).read_bytes() for name in names}

    for model in ["google-t5/t5-small", "google/flan-t5-small"]:
        name = model.split("/")[1]
        lay_out(out / name, "t5", fetch(model, "tokenizer.json", "tokenizer_config.json"))
        lay_out(out / f"{name}-spiece", "t5", fetch(model, "spiece.model"))
    as_described(out / "flan-t5-small", out / "flan-t5-small-described")
    files = fetch("FacebookAI/roberta-base", "vocab.json", "merges.txt")
    v1 = lay_out(out / "roberta-as-v1", "deberta", files | {"tokenizer_config.json": ROLES})
    save_again(v1, out / "roberta-as-v1-saved")
    (spm,) = fetch("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model").values()
    v3 = lay_out(out / "xlm-as-v3", "deberta-v2", {"spm.model": spm})
    save_again(v3, out / "xlm-as-v3-saved")
    options = {"do_lower_case": True, "split_by_punct": True}
    lay_out(out / "xlm-as-v2", "deberta-v2", {"spm.model": spm, "tokenizer_config.json": options})
    lay_out(out / "xlm-roberta-spm", "xlm-roberta", {"sentencepiece.bpe.model": spm})
    for model in PUBLISHED:
        small = ["config.json", "tok*.json", "*tokens*.json", "vocab.*", "merges.txt", "*.model"]
        shutil.copytree(snapshot_download(model, allow_patterns=small), out / model.split("/")[1])


def numbers(values: list[int | None]) -> str:
    return " ".join("-1" if value is None else str(value) for value in values)


def describe(row: tokenizers.Encoding) -> dict[str, str]:
    offsets = [end for pair in row.offsets for end in pair]
    return {"ids": numbers(row.ids), "offsets": numbers(offsets), "words": numbers(row.word_ids)}


def write_encodings(folder: Path, lines: list[str]) -> None:
    """A row for each line. Every fifth has the line before it as a pair, and is also truncated."""
    tokenizer = load_tokenizer(folder)
    rng = random.Random(1)
    rows = []
    for i, line in enumerate(lines):
        texts = [[line], [lines[i - 1]]] if i % 5 == 0 else [[line]]
        encoded = tokenizer(*texts)[0]
        row: dict[str, Any] = describe(encoded)
        row["text"] = tokenizer.decode(encoded.ids, skip_special_tokens=i % 2 == 0)
        if i % 5 == 0:
            row["types"] = numbers(encoded.type_ids)
            row["limit"] = rng.randint(6, max(6, len(encoded)))
            row["cut"] = numbers(tokenizer(*texts, truncation=True, max_length=row["limit"])[0].ids)
            row["split"] = describe(tokenizer(line.split(" "), is_split_into_words=True)[0])
            row["noise"] = [rng.randrange(len(tokenizer) + 5) for _ in range(8)]
            row["noise_text"] = tokenizer.decode(row["noise"])
        rows.append(row)
    roles = ["pad", "unk", "bos", "eos", "cls", "sep", "mask"]
    special = numbers([getattr(tokenizer, f"{role}_token_id") for role in roles])
    write_json(folder / "expected.json", {"size": len(tokenizer), "special": special, "rows": rows})


def answer(model: Any, tokenizer: Any, question: str, context: str) -> dict[str, Any]:
    """transformers 5 has no pipeline for this; it is the search that version 4's made."""
    length = tokenizer.model_max_length
    windows = tokenizer(
        question,
        context,
        truncation="only_second",
        max_length=length,
        stride=length // 2,
        return_overflowing_tokens=True,
    )
    spans = []
    for row in windows.encodings:
        output = model(torch.tensor([row.ids]), token_type_ids=torch.tensor([row.type_ids]))
        inside = torch.tensor([text == 1 for text in row.sequence_ids])
        hidden = ~inside & (torch.arange(len(row)) > 0)
        start, end = (x[0].masked_fill(hidden, -torch.inf).softmax(0) for x in output.to_tuple())
        scores = torch.outer(start * inside, end * inside).triu().tril(14)
        first, last = divmod(int(scores.argmax()), len(row))
        spans.append((float(scores.max()), row.offsets[first][0], row.offsets[last][1]))
    score, begin, stop = max(spans)
    return {"answer": context[begin:stop].strip(), "score": score}


def make_predictions(out: Path, vocabularies: Path) -> None:
    texts = ["Zoë met José.", "[MASK]", "", "  你好, cafe\u0301 😀 in Paris", " ".join(PROSE[:9])]
    long = " ".join(PROSE)
    cases: list[dict[str, Any]] = []

    def build(name: str, vocabulary: str, head: str, labels: list[str]) -> tuple[Any, Any]:
        tokenizer = load_tokenizer(vocabularies / vocabulary, model_max_length=48)
        family = "Deberta" if vocabulary.startswith("v1") else "DebertaV2"
        family = {"bert": "Bert", "roberta": "Roberta"}.get(vocabulary, family)
        config = getattr(transformers, f"{family}Config")(
            vocab_size=len(tokenizer),
            hidden_size=8,
            pooler_hidden_size=8,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=2,
            max_position_embeddings=50 if family == "Roberta" else 48,
            relative_attention=True,
            pos_att_type=["c2p", "p2c"],
            position_biased_input=head == "MaskedLM",
            type_vocab_size=2,
            initializer_range=0.7,
            id2label=dict(enumerate(labels)),
        )
        torch.manual_seed(len(cases))
        model = getattr(transformers, f"{family}For{head}")(config).eval()
        model.save_pretrained(out / name)
        return model, tokenizer

    def add(name: str, vocabulary: str, flags: list[str], rows: list[Any], expect: Any) -> None:
        rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
        case = {"model": name, "tokenizer": vocabulary, "flags": flags, "rows": rows}
        cases.append(case | {"expected": [expect(row) for row in rows]})

    def pipeline(task: str, **options: Any) -> Any:
        return transformers.pipeline(
            task, model=model, tokenizer=tokenizer, device="cpu", **options
        )

    def classify(row: dict[str, str]) -> dict[str, Any]:
        (every,) = pipeline("text-classification", top_k=None)([row], truncation=True)
        return dict(every[0]) | {"scores": {item["label"]: item["score"] for item in every}}

    def tag(row: dict[str, str]) -> dict[str, Any]:
        found = pipeline("ner", aggregation_strategy="simple", stride=24)(row["text"])
        return {"entities": [entity | {"score": float(entity["score"])} for entity in found]}

    def tag_words(row: dict[str, str]) -> dict[str, Any]:
        found = pipeline("ner", aggregation_strategy="first")(row["text"])
        keys = ["entity_group", "start", "end"]
        return {"entities": [{key: entity[key] for key in keys} for entity in found]}

    def fill(row: dict[str, str]) -> dict[str, Any]:
        return {"candidates": pipeline("fill-mask")(row["text"])}

    def ask(row: dict[str, str]) -> dict[str, Any]:
        return answer(model, tokenizer, row["text"], row["text_pair"])

    model, tokenizer = build("classifier", "v3", "SequenceClassification", ["no", "so-so", "yes"])
    rows = [*texts, long, {"text": texts[0], "text_pair": long}]
    add("classifier", "v3", [], rows, classify)
    for problem in ["regression", "multi_label_classification"]:
        model.config.problem_type = problem
        add("classifier", "v3", ["--set", f"problem_type={problem}"], texts[:2], classify)
    model, tokenizer = build("ranker", "v1", "SequenceClassification", ["LABEL_0"])
    add("ranker", "v1", [], [texts[0], {"text": texts[0], "text_pair": texts[3]}], classify)
    tags = ["O", "B-PER", "I-PER", "I-LOC"]
    model, tokenizer = build("tagger", "v3", "TokenClassification", tags)
    add("tagger", "v3", [], [*texts, long], tag)
    add("tagger", "v3", ["--whole-words"], [texts[0], texts[4]], tag_words)
    model, tokenizer = build("answerer", "v3", "QuestionAnswering", ["start", "end"])
    contexts = [texts[0], texts[3], long, " ".join(reversed(PROSE))]
    add("answerer", "v3", [], [{"text": "Where?", "text_pair": text} for text in contexts], ask)
    model, tokenizer = build("filler", "v1-options", "MaskedLM", ["a", "b"])
    add("filler", "v1-options", [], ["[MASK]", "Zoë met [MASK].", "[MASK] in [MASK]"], fill)
    model, tokenizer = build("bert-tagger", "bert", "TokenClassification", tags)
    add("bert-tagger", "bert", [], [*texts, long], tag)
    add("bert-tagger", "bert", ["--whole-words"], [texts[0], texts[3], texts[4]], tag_words)
    model, tokenizer = build("bert-ranker", "bert", "SequenceClassification", ["LABEL_0"])
    add(
        "bert-ranker",
        "bert",
        [],
        [{"text": texts[0], "text_pair": text} for text in contexts],
        classify,
    )
    model, tokenizer = build("roberta-tagger", "roberta", "TokenClassification", tags)
    add("roberta-tagger", "roberta", [], [texts[0], "a <pad> in it", texts[4], long], tag)
    write_json(out / "expected.json", cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--published", type=Path, metavar="DIR")
    published = parser.parse_args().published
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    out = published / "reference" / "text" if published else OUT
    shutil.rmtree(out, ignore_errors=True)
    vocabularies = out / "tokenizers"
    if published:
        fetch_published_tokenizers(vocabularies)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            make_tiny_tokenizers(vocabularies, Path(scratch))
    lines = make_lines(3000 if published else 36, random.Random(0))
    for folder in sorted(vocabularies.iterdir()):
        write_encodings(folder, lines)
    write_json(out / "lines.json", lines)
    if not published:
        make_predictions(out / "models", vocabularies)


if __name__ == "__main__":
    main()
