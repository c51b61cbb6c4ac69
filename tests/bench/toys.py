#!/usr/bin/env python3
"""Time a training step of the toy encoders in examples/, and of the same models in PyTorch."""

import argparse
import re
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

DIGITS, BATCH, HEADS, KEY_HEADS, WINDOW, EXPERTS, CHOSEN = 10, 32, 4, 2, 8, 8, 2
# Width, length and steps.
SIZES = {"toy": (64, 32, 100), "10 × length": (64, 320, 20), "10 × width": (640, 32, 8)}


class RotaryBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.out = (nn.Linear(width, width) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // HEADS * KEY_HEADS) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 2 * width) for _ in range(2))
        self.down = nn.Linear(2 * width, width)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Tensor:
        def turned(y: Tensor) -> Tensor:
            a, b = y.chunk(2, -1)
            return y * cos + torch.cat((-b, a), -1) * sin

        h = self.norm1(x)
        q, k, v = (
            f(h).unflatten(-1, (-1, cos.shape[1])).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = F.scaled_dot_product_attention(turned(q), turned(k), v, mask, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Rotary(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.tokens, self.head = nn.Embedding(DIGITS, width), nn.Linear(width, DIGITS)
        self.blocks = nn.ModuleList(RotaryBlock(width) for _ in range(2))
        places, size = torch.arange(length)[:, None], width // HEADS
        angles = (places * 100 ** (-torch.arange(0, size, 2) / size)).repeat(1, 2)
        self.tables = angles.cos(), angles.sin(), (places - places.T).abs() <= WINDOW

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids)
        for block in self.blocks:
            x = block(x, *self.tables)
        return F.cross_entropy(self.head(x)[:, 3:].flatten(0, 1), ids[:, :-3].flatten())


class Recurrent(nn.Module):
    def __init__(self, width: int, _length: int) -> None:
        super().__init__()
        self.tokens, self.head = nn.Embedding(DIGITS, width), nn.Linear(width, 2)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True)

    def forward(self, ids: Tensor) -> Tensor:
        logits = self.head(self.lstm(self.tokens(ids))[0])
        return F.cross_entropy(logits.flatten(0, 1), (ids.cumsum(1) % 2).flatten())


class Mixture(nn.Module):
    def __init__(self, width: int, _length: int) -> None:
        super().__init__()
        self.tokens, self.head = nn.Embedding(DIGITS, width), nn.Linear(width, DIGITS)
        self.neighbours, self.norm = nn.Conv1d(width, width, 2), nn.LayerNorm(width)
        self.router = nn.Linear(width, EXPERTS)
        self.up = nn.Parameter(torch.randn(EXPERTS, width, 2 * width) / (3 * width) ** 0.5)
        self.down = nn.Parameter(torch.randn(EXPERTS, 2 * width, width) / (6 * width) ** 0.5)

    def forward(self, ids: Tensor) -> Tensor:
        pairs = self.neighbours(self.tokens(ids).transpose(1, 2)).transpose(1, 2).flatten(0, 1)
        x = self.norm(pairs)
        capacity, width = len(x) * CHOSEN // EXPERTS * 5 // 4, x.shape[1]
        probabilities = self.router(x).softmax(-1)
        gates, routes = probabilities.topk(CHOSEN)
        asks = F.one_hot(routes.flatten(), EXPERTS)
        seats, spare = (asks.cumsum(0) * asks).sum(1) - 1, EXPERTS * capacity
        rows = torch.where(seats < capacity, routes.flatten() * capacity + seats, spare)
        seated = x.new_zeros(spare + 1, width).index_add(0, rows, x.repeat_interleave(CHOSEN, 0))
        outputs = F.gelu(seated[:spare].view(EXPERTS, capacity, width) @ self.up) @ self.down
        answers = F.pad(outputs.flatten(0, 1), (0, 0, 0, 1)).index_select(0, rows)
        mixed = (answers.view(-1, CHOSEN, width) * gates[..., None]).sum(1)
        imbalance = (asks.float().mean(0) * probabilities.mean(0)).sum() * EXPERTS
        sums = (ids[:, :-1] + ids[:, 1:]) % DIGITS
        return F.cross_entropy(self.head(pairs + mixed), sums.flatten()) + 0.1 * imbalance


MODELS: dict[str, Callable[[int, int], nn.Module]] = {
    "rotary_encoder": Rotary,
    "recurrent_encoder": Recurrent,
    "mixture_of_experts": Mixture,
}


def time_pytorch(name: str, width: int, length: int, steps: int) -> float:
    model = MODELS[name](width, length)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5 / width, fused=True)
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        loss = model(torch.randint(DIGITS, (BATCH, length)))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def time_encore(program: Path, *sizes: int) -> float:
    # Its exit status says whether it learnt the task, for which these steps may be too few.
    run = subprocess.run([program, *map(str, sizes)], capture_output=True, text=True, check=False)
    found = re.search(r"(\S+) ms a step", run.stdout)
    if not found:
        raise SystemExit(f"{program} failed: {run.stderr}")
    return float(found[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", type=Path, help="the folder of the built examples")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3, help="turns of each")
    options = parser.parse_args()
    print("| model | size | encore, ms | PyTorch, ms | ratio |\n| --- | --- | --- | --- | --- |")
    for name in options.models:
        for label, sizes in SIZES.items():
            rounds = [
                (time_encore(options.examples / name, *sizes), time_pytorch(name, *sizes))
                for _ in range(options.rounds)
            ]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(b / a for a, b in rounds)  # the machine's speed drifts
            print(
                f"| `{name}` | {label} | {ours:.1f} | {theirs:.1f} | {ratio:.2f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
