#!/usr/bin/env python3
"""Run the installed PyTorch's OpInfo samples through encore, and compare values and gradients.

A sample agrees if each element is close to PyTorch's, either in the same dtype or in f64.
Close is within the tolerances below, plus twice the distance between those two.
"""

import argparse
import faulthandler
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
from bridge import Absent, Refused, encore, from_torch
from differences import REFUSALS, reference_for
from layer_ops import LAYER_OPS
from tensor_ops import TENSOR_OPS
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map_only

OPS = TENSOR_OPS | LAYER_OPS
# Relative and absolute. Unless an op is element-wise, the first is relative to the largest value.
TOLERANCES = {torch.float32: (1e-5, 1e-5), torch.bfloat16: (2**-6, 2**-10)}
# Only the shapes and dtypes of these can be compared. Their distributions have tests of their own.
RANDOM = ("multinomial", "randn", "nn.functional.dropout")


class Wrong(Exception):
    """encore's result differs."""


def is_elementwise(op: Any) -> bool:
    return isinstance(op, UnaryUfuncInfo | BinaryUfuncInfo)


def is_differentiable(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def from_pytorch(
    function: Callable[..., Any], call: Any, widens: bool
) -> tuple[list[Any], list[Any]]:
    """The outputs, and the gradients of the inputs that need one."""

    def fresh(x: torch.Tensor) -> torch.Tensor:
        own = x.double() if widens and x.is_floating_point() else x.clone()
        return own.detach().requires_grad_(x.requires_grad)

    arguments, keywords = tree_map_only(torch.Tensor, fresh, call)
    outputs = [torch.as_tensor(y) for y in tree_leaves(function(*arguments, **keywords))]
    inputs = [x for x in tree_leaves((arguments, keywords)) if is_differentiable(x)]
    grads = [
        torch.autograd.grad(
            y, inputs, seed_for(y).to(y.dtype), retain_graph=True, allow_unused=True
        )
        for y in outputs
        if inputs and y.requires_grad
    ]
    return outputs, [grad for of_output in grads for grad in of_output]


def seed_for(y: torch.Tensor) -> torch.Tensor:
    return torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()


def from_encore(function: Callable[..., Any], call: Any) -> tuple[list[Any], list[Any]]:
    inputs = []

    def shared(x: torch.Tensor) -> Any:
        if x.requires_grad:
            inputs.append(encore.set_requires_grad(from_torch(x)))
        return inputs[-1] if x.requires_grad else from_torch(x)

    arguments, keywords = tree_map_only(torch.Tensor, shared, call)
    results = tree_leaves(function(*arguments, **keywords))
    outputs = [torch.tensor(y) if isinstance(y, bool) else y.to_torch() for y in results]
    grads = [
        None if grad is None else grad.to_torch()
        for result, y in zip(results, outputs, strict=True)
        if not isinstance(result, bool) and encore.requires_grad(result)
        for grad in encore.grad(result, inputs, from_torch(seed_for(y).to(y.dtype)))
    ]
    return outputs, grads


def compare(
    what: str, ours: Any, theirs: Any, exact: Any, tolerance: tuple[float, float, bool]
) -> None:
    if ours is None or theirs is None:
        if any(x is not None and x.count_nonzero() > 0 for x in (ours, theirs)):
            raise Wrong(f"{what} is missing on one side")
        return
    relative, absolute, by_element = tolerance
    their_error = (theirs.double() - exact.double()).detach().nan_to_num(0, 0, 0).abs()
    close = torch.zeros(ours.shape, dtype=torch.bool)
    for expected in (theirs.detach().double(), exact.detach().double()):
        scale = expected.nan_to_num(0, 0, 0).abs()
        limit = relative * scale + 2 * their_error + absolute
        limit = limit if by_element or limit.numel() == 0 else limit.max()
        close |= (ours.double() - expected).abs() <= (limit if ours.is_floating_point() else 0)
        close |= (ours == expected) | (ours.isnan() & expected.isnan())
    if not close.all():
        raise Wrong(f"{what} has {ours[~close][:3].tolist()} for {theirs[~close][:3].tolist()}")


def check(name: str, op: Any, sample: Any, dtype: torch.dtype) -> None:
    call = ((sample.input, *sample.args), sample.kwargs)
    reference = reference_for(name, op)
    try:
        expected, exact = (from_pytorch(reference, call, widens) for widens in (False, True))
    except (RuntimeError, TypeError, IndexError) as error:
        raise Absent("PyTorch fails on it") from error
    actual = from_encore(OPS[name], call)
    for ours, theirs in zip(actual[0], expected[0], strict=True):
        is_wide_loss = re.search("loss|entropy|kl_div", name) and ours.dtype == torch.float32
        if ours.shape != theirs.shape or (ours.dtype != theirs.dtype and not is_wide_loss):
            raise Wrong(f"{ours.dtype} {ours.shape} for {theirs.dtype} {theirs.shape}")
    if name in RANDOM:
        return
    tolerance = (*TOLERANCES[dtype], is_elementwise(op))
    for values in zip(actual[0], expected[0], exact[0], strict=True):
        compare("the result", *values, tolerance)
    if expected[1]:
        for values in zip(actual[1], expected[1], exact[1], strict=True):
            compare("a gradient", *values, tolerance)


def outcome(name: str, op: Any, sample: Any, dtype: torch.dtype) -> str:
    try:
        check(name, op, sample, dtype)
        return "agree"
    except Absent as absent:
        return f"not run: {name}: {absent}"
    except (Refused, Wrong, TypeError) as error:
        for reason, pattern in REFUSALS.items():
            if isinstance(error, Refused) and re.search(pattern, str(error)):
                return f"refused: {reason}"
        print(f"WRONG {name} {dtype}: {error}\n  {sample.summary()[:300]}", flush=True)
        return "wrong"
    finally:
        encore.library.encore_forget_tensors()


def samples_of(op: Any, dtype: torch.dtype) -> Iterator[Any]:
    """The reference inputs add extreme values and odd strides. Not all can have gradients."""
    needs_grad = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    if not is_elementwise(op):
        yield from op.sample_inputs("cpu", dtype, requires_grad=needs_grad)
    if is_elementwise(op) or op.reference_inputs_func:
        yield from op.reference_inputs(
            "cpu", dtype, requires_grad=needs_grad and is_elementwise(op)
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bridge", help="the library that is built from bridge.cpp")
    parser.add_argument("ops", nargs="*", help="only the ops with one of these in their names")
    options = parser.parse_args()
    faulthandler.enable()
    torch.set_num_threads(1)  # most samples are tiny
    warnings.simplefilter("ignore")
    encore.load(options.bridge)
    entries = {"@".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}
    names = [name for name in OPS if not options.ops or any(part in name for part in options.ops)]
    counts: Counter[str] = Counter()
    for name in names:
        op = entries[name]
        for dtype in TOLERANCES:
            torch.manual_seed(0)
            given = torch.int64 if name.endswith("one_hot") else dtype
            if not op.supports_dtype(given, "cpu"):
                continue
            for sample in samples_of(op, given):
                counts[outcome(name, op, sample, dtype)] += 1
    print(f"PyTorch {torch.__version__}: {counts.total()} samples of {len(names)} entries")
    for what, count in sorted(counts.items()):
        print(f"{count:7} {what}")
    return 1 if counts["wrong"] or not counts["agree"] else 0


if __name__ == "__main__":
    sys.exit(main())
