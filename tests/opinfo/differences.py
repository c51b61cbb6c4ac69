"""Where encore means to differ from PyTorch. docs/api.md lists each of these for users."""

from collections.abc import Callable
from typing import Any

import torch

# The errors that encore may give for a sample that PyTorch takes. Any other counts as wrong.
REFUSALS = {
    "a dimension of a tensor that has none": "does not exist in a tensor of 0 dimensions",
    "a mask larger than the tensor": "masked_fill: a mask of shape",
    "empty operands of another rank": (
        r"gather: indices .*0\] do not fit|concat: (dimension 1 does not|\[0\] and)"
    ),
    "two numbers": "at least one operand must be a tensor",
    "negative padding": "pad: cannot add -",
    "a negative epsilon": "epsilon cannot be -",
    "squeezing a size other than 1": "squeeze: .* does not have size 1",
}


def reference_for(name: str, op: Any) -> Callable[..., Any]:
    """PyTorch's function, with what it leaves to chance pinned down."""

    def topk(x: Any, k: int, dim: int = -1, largest: bool = True, _sorted: bool = True) -> Any:
        ordered = torch.sort(x, dim=dim, descending=largest, stable=True)
        return [part.narrow(dim, 0, k) if x.ndim else part for part in ordered]

    def stably(x: Any, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
        return op(x, dim=dim, descending=descending, stable=True)

    def without_dropout(*arguments: Any, **keywords: Any) -> Any:
        return op(*arguments, **keywords | {"dropout_p": 0})

    def to_int(x: Any, **_: Any) -> Any:
        return x.long().int()  # beyond the range, C++ leaves a direct conversion undefined

    def elu(x: Any, **keywords: Any) -> Any:
        # At NaN, its gradient is NaN in a whole vector and finite in the tail.
        return op(x, **keywords) * torch.where(x.isnan(), x.detach(), 1)

    special: dict[str, Callable[..., Any]] = {
        "int": to_int,
        "nn.functional.elu": elu,
        "topk": topk,
        "sort": stably,
        "argsort": stably,
        "nn.functional.scaled_dot_product_attention": without_dropout,
    }
    return special.get(name, op)
