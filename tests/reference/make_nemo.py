#!/usr/bin/env python3
"""Write tests/reference/nemo: tiny Conformers, and what NeMo and transformers compute with them.

Needs nemo-toolkit[asr] 3.0 and transformers 5.17. Features are computed in float32, which NeMo
insists on, and everything after them in float64.
"""

import contextlib
import gzip
import io
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import soundfile
import torch
import transformers
from nemo.collections.asr.models import EncDecCTCModel, EncDecCTCModelBPE
from nemo.collections.asr.parts.utils.rnnt_utils import Hypothesis
from omegaconf import OmegaConf, open_dict
from safetensors.torch import save_file
from transformers.convert_slow_tokenizer import ParakeetConverter

Json = dict[str, Any]

OUT = Path(__file__).resolve().parent / "nemo"
RATE = 16000
# Each clip's samples, mode and text. NeMo's features have a masked frame beyond the clip, which
# BatchNorm would count in training, so the second length is one where subsampling drops it.
CLIPS = {"a": (9600, "eval", "a cat"), "b": (6700, "train", "that")}
SENTENCES = ["the cat sat on a hat.", "that is the rat, is it not?", "a tin can, that's all."]
LABELS = [*" acehtny'.,", "é"]
MODULES = "nemo.collections.asr.modules."
NO_DROPOUT = {"dropout": 0.0, "dropout_pre_encoder": 0.0, "dropout_emb": 0.0}

# NeMo's original Conformer. What is absent tests the defaults.
STRIDING: Json = {
    "preprocessor": {"window_size": 0.025, "n_fft": 512, "features": 18},
    "encoder": {"feat_in": 18, "n_layers": 2, "d_model": 12, "n_heads": 2},
    "decoder": {"feat_in": 12, "num_classes": -1, "vocabulary": []},
    "tokenizer": {"dir": "tokenizer", "type": "bpe"},
}
# The other side of each choice.
DW_STRIDING: Json = {
    "preprocessor": {
        "features": 10,
        "window": "hamming",
        "window_size": None,
        "n_window_size": 201,
        "preemph": None,
        "lowfreq": 100,
        "highfreq": 6000,
        "mel_norm": None,
        "mag_power": 1.0,
        "log_zero_guard_type": "clamp",
        "log_zero_guard_value": 0.1,
        "normalize": "all_features",
    },
    "encoder": {
        "feat_in": 10,
        "n_layers": 1,
        "d_model": 8,
        "subsampling": "dw_striding",
        "subsampling_factor": 8,
        "subsampling_conv_channels": 5,
        "ff_expansion_factor": 2,
        "conv_kernel_size": 5,
        "conv_norm_type": "layer_norm",
        "att_context_size": [-1, -1],
        "xscaling": False,
        "use_bias": False,
    },
    "decoder": {"feat_in": 8, "num_classes": len(LABELS), "vocabulary": LABELS},
    "labels": LABELS,
    "ctc_reduction": "mean_volume",
}


def write_clips() -> None:
    """Short tones of random pitch and loudness over noise, so that frames differ."""
    rng = np.random.default_rng(0)
    for name, (count, _, _) in CLIPS.items():
        pitch, loudness = (
            np.repeat(rng.uniform(low, high, count // 500 + 1), 500)[:count]
            for low, high in ((100, 5000), (0, 0.5))
        )
        wave = loudness * np.sin(2 * np.pi * np.cumsum(pitch) / RATE) + rng.normal(0, 0.01, count)
        soundfile.write(OUT / f"{name}.wav", wave, RATE, subtype="PCM_16")


def read_clip(name: str) -> np.ndarray:
    return soundfile.read(OUT / f"{name}.wav", dtype="float32")[0]


def write_tokenizer(folder: Path) -> None:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_writer=model,
        vocab_size=28,
        model_type="bpe",
        normalization_rule_name="identity",
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    folder.mkdir()
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    for name in ("vocab.txt", "tokenizer.vocab"):
        (folder / name).write_text("\n".join(pieces.id_to_piece(list(range(len(pieces))))))


def randomize(model: Any) -> None:
    """Leave no zero bias, unit gain or default statistic that would hide a mistake."""
    torch.manual_seed(0)
    for name, value in model.state_dict().items():
        if name.startswith("preprocessor.") or not value.is_floating_point():
            continue
        if value.dim() > 1:
            value.normal_(0, value[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            value.uniform_(0.7, 1.3)
        else:
            value.normal_(0, 0.1)


def frame_ids(size: int) -> list[list[int]]:
    """Every id at the start of a text, and random rows with repeats and blanks."""
    rng = random.Random(0)
    choices = [*range(size), *[size - 1] * 3]
    rows = [
        [i for i in rng.choices(choices, k=12) for _ in range(rng.randint(1, 2))] for _ in range(20)
    ]
    return [[size - 1], *([i, i, size - 1, i] for i in range(size - 1)), *rows]


def run_nemo(model: Any, clip: str) -> dict[str, torch.Tensor]:
    _, mode, text = CLIPS[clip]
    model.train(mode == "train")
    model.preprocessor.eval()  # no dither
    model.encoder.double()
    model.decoder.double()
    wave = torch.from_numpy(read_clip(clip))[None]
    features, frames = model.preprocessor(input_signal=wave, length=torch.tensor([wave.shape[1]]))
    logits: list[torch.Tensor] = []
    model.decoder.decoder_layers.register_forward_hook(lambda _, __, y: logits.append(y))
    scores, lengths, _ = model(processed_signal=features.double(), processed_signal_length=frames)
    assert mode == "eval" or scores.shape[1] == lengths[0]
    tokenizer = getattr(model, "tokenizer", None)
    ids = tokenizer.text_to_ids(text) if tokenizer else [LABELS.index(c) for c in text]
    loss = model.loss(
        log_probs=scores,
        targets=torch.tensor([ids]),
        input_lengths=lengths,
        target_lengths=torch.tensor([len(ids)]),
    )
    assert loss > 0
    loss.backward()
    results = {
        "features": features[0, :, : frames[0]].T,
        "logits": logits[0][:, :, : lengths[0]].transpose(1, 2),
        "loss": loss,
        **{f"grad.{name}": value.grad for name, value in model.named_parameters()},
    }
    return {"labels": torch.tensor(ids)} | {
        key: value.detach().float().contiguous() for key, value in results.items()
    }


def write_nemo(name: str, settings: Json, compress: bool) -> Json:
    config = OmegaConf.merge(
        {
            "sample_rate": RATE,
            "preprocessor": {
                "_target_": MODULES + "AudioToMelSpectrogramPreprocessor",
                "pad_to": 0,
            },
            "encoder": {"_target_": MODULES + "ConformerEncoder", **NO_DROPOUT},
            "decoder": {"_target_": MODULES + "ConvASRDecoder"},
        },
        settings,
    )
    kind = EncDecCTCModelBPE if "tokenizer" in settings else EncDecCTCModel
    model = kind(config)
    randomize(model)
    file = OUT / f"{name}.nemo"
    model.save_to(str(file))
    if compress:
        file.write_bytes(gzip.compress(file.read_bytes(), mtime=0))

    model = kind.restore_from(str(file), map_location="cpu")
    for clip in CLIPS:
        save_file(
            run_nemo(kind.restore_from(str(file), map_location="cpu"), clip),
            OUT / f"{name}.{clip}.safetensors",
        )
    with open_dict(model.cfg):
        model.cfg.validation_ds = {}  # transcribe looks there
    rows = frame_ids(model.decoder.num_classes_with_blank)
    hypotheses = [Hypothesis(score=0.0, y_sequence=row) for row in rows]
    texts = [one.text for one in model.decoding.decode_hypothesis(hypotheses, True)]
    return {
        "texts": {
            clip: model.transcribe([str(OUT / f"{clip}.wav")], verbose=False)[0].text
            for clip in CLIPS
        },
        "decoded": list(zip(rows, texts, strict=True)),
    }


def write_parakeet(sentencepiece_model: Path) -> Json:
    tokenizer = transformers.ParakeetTokenizer(
        tokenizer_object=ParakeetConverter(str(sentencepiece_model)).converted(),
        unk_token="<unk>",
        pad_token="<pad>",
    )
    processor = transformers.ParakeetProcessor(transformers.ParakeetFeatureExtractor(), tokenizer)
    config = transformers.ParakeetCTCConfig(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        encoder_config={
            "hidden_size": 8,
            "intermediate_size": 12,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "subsampling_conv_channels": 4,
        },
    )
    model = transformers.ParakeetForCTC(config).eval()
    randomize(model)
    model.save_pretrained(OUT / "parakeet")
    processor.save_pretrained(OUT / "parakeet")

    processor = transformers.AutoProcessor.from_pretrained(OUT / "parakeet")
    texts = {}
    for clip in CLIPS:
        inputs = processor(read_clip(clip), sampling_rate=RATE)
        features = inputs["input_features"][0, : inputs["attention_mask"].sum()]
        save_file({"features": features.contiguous()}, OUT / f"parakeet.{clip}.safetensors")
        texts[clip] = processor.batch_decode(model.generate(**inputs))[0]
    rows = frame_ids(len(tokenizer))
    return {"texts": texts, "decoded": list(zip(rows, processor.batch_decode(rows), strict=True))}


def main() -> None:
    OUT.mkdir(exist_ok=True)
    write_clips()
    # NeMo records the tokenizer's folder in the archive, so it is given a relative one.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_tokenizer(Path("tokenizer"))
        expected = {
            "striding.nemo": write_nemo("striding", STRIDING, compress=False),
            "dw_striding.nemo": write_nemo("dw_striding", DW_STRIDING, compress=True),
            "parakeet": write_parakeet(Path("tokenizer/tokenizer.model")),
        }
    (OUT / "texts.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
