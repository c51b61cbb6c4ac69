"""PyTorch's side of offloading.py: offloading_torch.py T5_MODEL TABLE.

Prints the bytes of the weights, gradients and AdamW state that it holds at once, which no
checkpointing lowers, and the seconds of its quickest kind of step, with no checkpoints.
"""

import csv
import json
import statistics
import sys
import time

import torch
import transformers

name, table = sys.argv[1:]
with open(table, encoding="utf-8", newline="") as file:
    rows = list(csv.DictReader(file))
batch = transformers.AutoTokenizer.from_pretrained(name)(
    [row["text"] for row in rows],
    text_target=[row["target"] for row in rows],
    padding=True,
    return_tensors="pt",
)
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)

seconds = []
for _ in range(3):
    start = time.perf_counter()
    optimizer.zero_grad()
    model(**batch).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    seconds.append(time.perf_counter() - start)

held = [x for weight in model.parameters() for x in (weight, weight.grad) if x is not None]
held += [x for state in optimizer.state.values() for x in state.values()]
held_bytes = sum(x.nbytes for x in held)
print(json.dumps({"held_bytes": held_bytes, "seconds": statistics.mean(seconds[1:])}))
