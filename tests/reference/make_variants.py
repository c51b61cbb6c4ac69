#!/usr/bin/env python3
"""Write reference cases for the settings and file layouts that make_cases.py leaves out."""

from pathlib import Path

import torch
from make_cases import (
    DEBERTA,
    DEBERTA_V2,
    SEW_D,
    WAV2VEC2_BASE,
    WAV2VEC2_LARGE,
    Case,
    audio,
    edit_config,
    given,
    join,
    legacy_name,
    main,
    tagged_text,
    targets,
    text,
)
from safetensors.torch import load_file, save_file

NARROW = {"hidden_size": 12, "num_attention_heads": 3, "intermediate_size": 17}


def use_legacy_names(folder: Path) -> None:
    file = folder / "model.safetensors"
    tensors = {legacy_name(name): tensor for name, tensor in load_file(file).items()}
    save_file(tensors, file, metadata={"format": "pt"})


CASES = {
    "wav2vec2_weighted_layers": Case(
        "Pre-LN layers mixed by learned weights, SiLU and tanh GELU, weights stored in fp16.",
        "Wav2Vec2ForSequenceClassification",
        WAV2VEC2_LARGE
        | NARROW
        | {
            "use_weighted_layer_sum": True,
            "num_hidden_layers": 5,
            "classifier_proj_size": 7,
            "hidden_act": "silu",
            "feat_extract_activation": "gelu_new",
        },
        join(audio(211, 397), given(labels=[1, 0])),
        dtype=torch.float16,
    ),
    "wav2vec2_old_names": Case(
        "weight_g and weight_v, a blank that is not 0, ReLU, and a row with too many labels.",
        "Wav2Vec2ForCTC",
        WAV2VEC2_BASE
        | NARROW
        | {
            "pad_token_id": 12,
            "hidden_act": "relu",
            "conv_bias": True,
            "ctc_zero_infinity": True,
            "ctc_loss_reduction": "mean",
            "num_conv_pos_embedding_groups": 1,
        },
        join(audio(190, 190, masked=False), targets(9, 3)),
        freeze=["wav2vec2.feature_extractor.conv_layers.0.", "wav2vec2.encoder.layers.1."],
        rewrites=[use_legacy_names],
    ),
    "wav2vec2_sharded_eval": Case(
        "Eval mode with dropout configured, one wide row, depthwise positions, weights in shards.",
        "Wav2Vec2ForCTC",
        WAV2VEC2_BASE
        | NARROW
        | {
            "hidden_dropout": 0.3,
            "layerdrop": 0.5,
            "mask_time_prob": 0.2,
            "num_attention_heads": 1,
            "num_conv_pos_embeddings": 33,
            "num_conv_pos_embedding_groups": 12,
        },
        join(audio(610, masked=False), targets(11)),
        mode="eval",
        shard_size="12KB",
    ),
    "deberta_old_regression": Case(
        "Version 1 with gamma and beta, absolute positions, types, one term, and one label.",
        "DebertaForSequenceClassification",
        DEBERTA
        | NARROW
        | {
            "num_labels": 1,
            "position_biased_input": True,
            "type_vocab_size": 2,
            "pos_att_type": ["p2c"],
            "max_relative_positions": 4,
        },
        join(text(9, 12, token_types=True), given(labels=[0.5, -2.0])),
        rewrites=[use_legacy_names, edit_config(pos_att_type="P2C")],
    ),
    "deberta_v2_narrow_masked_lm": Case(
        "Narrow embeddings, own position projections, a grouped tanh convolution, no buckets.",
        "DebertaV2ForMaskedLM",
        DEBERTA_V2
        | NARROW
        | {
            "embedding_size": 7,
            "share_att_key": False,
            "position_buckets": -1,
            "max_relative_positions": 5,
            "conv_kernel_size": 5,
            "conv_groups": 3,
            "conv_act": "tanh",
            "pad_token_id": None,
        },
        tagged_text(11, 6, classes=47),
        shard_size="8KB",
        rewrites=[edit_config(pos_att_type="p2c|c2p")],
    ),
    "sew_d_classification": Case(
        "Squeeze factor 3, no feature projection, layers mixed by learned weights.",
        "SEWDForSequenceClassification",
        SEW_D
        | NARROW
        | {
            "conv_dim": [6, 10, 10, 12],
            "squeeze_factor": 3,
            "num_conv_pos_embeddings": 5,
            "use_weighted_layer_sum": True,
            "classifier_proj_size": 7,
        },
        join(audio(591, 591, masked=False), given(labels=[1, 0])),
    ),
}

if __name__ == "__main__":
    main(CASES)
