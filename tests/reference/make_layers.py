#!/usr/bin/env python3
"""Record PyTorch's recurrent and transformer layers, and transformers' rotary, in layers/.

NAME.weights has a layer's state_dict, and NAME.expected its input, results and gradients.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

FOLDER = Path(__file__).parent / "layers"
# More steps than the 32 whose inputs are multiplied together.
TIME, LENGTHS = 37, [37, 5, 33]


def record(name: str, layer: nn.Module, run: Callable[[Any, Tensor], list[Tensor]]) -> None:
    """The loss is the sum of the sines of all the results."""
    with torch.no_grad():
        for weight in layer.parameters():
            weight.uniform_(-0.7, 0.7)
    x = torch.randn(len(LENGTHS), TIME, 4, requires_grad=True)
    results = run(layer, x)
    torch.stack([result.sin().sum() for result in results]).sum().backward()
    expected = {"x": x, "grad.x": x.grad} | {f"result.{i}": y for i, y in enumerate(results)}
    expected |= {f"grad.{key}": weight.grad for key, weight in layer.named_parameters()}
    save_file(layer.state_dict(), FOLDER / f"{name}.weights.safetensors")
    dense = {key: value.detach().contiguous() for key, value in expected.items()}
    save_file(dense, FOLDER / f"{name}.expected.safetensors")


def packed_lstm(layer: nn.LSTM, x: Tensor) -> list[Tensor]:
    start = torch.linspace(-1, 1, 4 * 3 * 3).view(4, 3, 3)
    rows = pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False)
    output, states = layer(rows, (start, -2 * start))
    return [pad_packed_sequence(output, batch_first=True)[0], *states]


def masked(layer: nn.Module, x: Tensor) -> list[Tensor]:
    return [layer(x, src_key_padding_mask=torch.arange(TIME) >= torch.tensor(LENGTHS)[:, None])]


def rotary(_: nn.Module, x: Tensor) -> list[Tensor]:
    tables = LlamaRotaryEmbedding(LlamaConfig(hidden_size=4, num_attention_heads=1))
    cos, sin = tables(x, torch.arange(TIME)[None])
    return [apply_rotary_pos_emb(x[:, None], x[:, None], cos, sin)[0][:, 0]]


def main() -> None:
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    record("lstm", nn.LSTM(4, 3, 2, bidirectional=True, batch_first=True), packed_lstm)
    record("lstm_no_bias", nn.LSTM(4, 3, bias=False, batch_first=True), lambda f, x: [f(x)[0]])
    record("gru", nn.GRU(4, 3, 2, bidirectional=True, batch_first=True), lambda f, x: list(f(x)))
    record("encoder", nn.TransformerEncoderLayer(4, 2, 6, 0, batch_first=True), masked)
    pre_norm = nn.TransformerEncoderLayer(4, 2, 6, 0, "gelu", batch_first=True, norm_first=True)
    record("encoder_norm_first", pre_norm, masked)
    upward = nn.ConvTranspose1d(4, 2, 3, 2, 1, 1, groups=2)
    record("conv_transpose", upward, lambda f, x: [f(x.mT).mT])
    record("rotary", nn.Identity(), rotary)


if __name__ == "__main__":
    main()
