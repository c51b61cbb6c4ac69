"""Times training steps in PyTorch for timings.py, which outlives its crashes and hangs.

It answers each line of JSON with one. A request with a `workload` builds its model and runs its
`batches` to warm up; one without times its `batches` on that model. An error ends the process.
"""

import gc
import json
import os
import sys

import bench_torch
import torch
import transformers
from workload import Workload


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the libraries print
    bench_torch.set_up(threads=int(sys.argv[1]))
    step = None
    for line in sys.stdin:
        request = json.loads(line)
        if "workload" in request:
            step = None
            gc.collect()
            torch.cuda.empty_cache()
            transformers.set_seed(0)
            settings = bench_torch.Settings(**request["settings"])
            step = bench_torch.Step(Workload(**request["workload"]), settings)
        assert step is not None
        if "workload" not in request and step.args.compile:
            step()  # takes back the memory that was released below
        seconds = bench_torch.time_steps(step, request["batches"])
        step.model.zero_grad()
        if "workload" in request and step.args.compile:
            torch.cuda.empty_cache()  # for the others that are compiling
        print(
            json.dumps({"seconds": seconds, "torch": torch.__version__}), file=answers, flush=True
        )


if __name__ == "__main__":
    main()
