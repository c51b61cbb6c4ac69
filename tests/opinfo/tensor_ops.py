"""PyTorch's tensor functions as calls of encore's, under the names of their OpInfo entries."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from bridge import Absent, Handle
from bridge import encore as e

Table = dict[str, Callable[..., Any]]


def lacks(**arguments: Any) -> None:
    """Each is true if the sample uses the argument of that name."""
    for name, used in arguments.items():
        if used:
            raise Absent(name)


def listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def cast(x: Handle, dtype: Any) -> Handle:
    return x if dtype is None else e.to(x, dtype)


def summed(name: str, a: Any, b: Any, alpha: float = 1) -> Any:
    lacks(alpha=alpha != 1)
    return e.call(name, a, b)


def reduced(name: str, x: Handle, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    lacks(**{"a list of no dimensions, which means all": name in ("any", "all") and dim == ()})
    return e.call(name, cast(x, dtype), listed(dim), keepdim)


def deviation(
    name: str,
    x: Handle,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    return e.call(
        name, x, listed(dim), keepdim, int(unbiased) if correction is None else correction
    )


def extreme(name: str, x: Handle, dim: int, keepdim: bool = False) -> Any:
    indices = e.call("arg" + name, x, [dim], True)
    both = [e.gather(x, dim, indices), indices]
    return both if keepdim else [e.squeeze(part, dim) for part in both]


def norm(x: Handle, ord: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return e.norm(x, 2 if ord == "fro" else ord, listed(dim), keepdim)


def clamp(x: Handle, min: Any = None, max: Any = None) -> Any:
    return e.clamp(x, -math.inf if min is None else min, math.inf if max is None else max)


def squeeze(x: Handle, dim: int | None = None) -> Any:
    lacks(**{"no dimension": dim is None})
    return e.squeeze(x, dim)


def narrow(x: Handle, dim: int, start: Any, length: int) -> Any:
    start = int(start.to_torch()) if isinstance(start, Handle) else start
    return e.slice(e.slice(x, dim, start, 1 << 62, 1), dim, 0, length, 1)


def split(x: Handle, size: Any, dim: int = 0) -> Any:
    return e.split(x, size, dim) if isinstance(size, int) else e.split_sizes(x, size, dim)


def scatter(x: Handle, dim: int, index: Handle, source: Any, reduce: str | None = None) -> Any:
    lacks(reduce=reduce == "multiply")
    return e.call("scatter_add" if reduce else "scatter", x, dim, index, source)


def repeat_interleave(x: Handle, repeats: Any, dim: int | None = None, **_: Any) -> Any:
    return e.call(
        "repeat_interleave" if isinstance(repeats, int) else "repeat_each", x, repeats, dim
    )


def arange(*bounds: Any, dtype: Any = None, device: str = "cpu", end: Any = None) -> Any:
    bounds = (*bounds, *listed(end))
    dtype = dtype or (torch.float32 if any(isinstance(x, float) for x in bounds) else torch.int64)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return e.arange(start, stop, step, dtype, device)


def eye(rows: int, columns: int | None = None, *, dtype: Any, device: str, **_: Any) -> Any:
    lacks(**{"not square": columns not in (None, rows)})
    return e.eye(rows, dtype, device)


def made(name: str, *arguments: Any, dtype: Any = torch.float32, **_: Any) -> Any:
    return e.call(name, *arguments, dtype, "cpu")


def like(name: str, x: Handle, dtype: Any = None, **_: Any) -> Any:
    return cast(e.call(name, x), dtype)


def logical(name: str, *operands: Any) -> Any:
    lacks(**{"a number": not all(isinstance(x, Handle) for x in operands)})
    return e.call(name, *(e.to(x, torch.bool) for x in operands))


SAME = """abs sign floor ceil round square sqrt rsqrt exp expm1 log log1p sin cos erf tanh sigmoid
neg isnan isfinite mul remainder floor_divide pow maximum minimum eq ne lt le gt ge masked_fill
matmul reshape permute expand unsqueeze transpose select repeat gather index_select scatter_add"""

TENSOR_OPS: Table = {
    **{name: partial(e.call, name) for name in SAME.split()},
    **{name: partial(summed, name) for name in ("add", "sub")},
    **{
        name: partial(reduced, name)
        for name in ("sum", "mean", "prod", "logsumexp", "any", "all", "argmax", "argmin")
    },
    **{
        name + variant: partial(deviation, own)
        for name, own in (("var", "variance"), ("std", "standard_deviation"))
        for variant in ("", "@unbiased")
    },
    **{
        name + variant: lambda x, dim, dtype=None, own=name: e.call(own, cast(x, dtype), dim)
        for name in ("softmax", "log_softmax", "cumsum")
        for variant in ("", "@with_dtype")[: 1 if name == "cumsum" else 2]
    },
    **{f"a{name}": partial(reduced, name) for name in ("max", "min")},
    **{f"{name}@reduction_no_dim": partial(reduced, name) for name in ("max", "min")},
    **{f"{name}@reduction_with_dim": partial(extreme, name) for name in ("max", "min")},
    **dict.fromkeys(("norm", "norm@fro", "norm@inf", "linalg.vector_norm"), norm),
    **dict.fromkeys(("split", "split@list_args", "split_with_sizes"), split),
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), e.matmul),
    **{name: partial(made, name) for name in ("zeros", "ones", "full", "linspace", "randn")},
    **{name: partial(like, name) for name in ("zeros_like", "ones_like", "clone", "contiguous")},
    **{name: partial(lambda own, x, k=0: e.call(own, x, k), name) for name in ("tril", "triu")},
    "logical_and": partial(logical, "both"),
    "logical_or": partial(logical, "either"),
    "logical_not": partial(logical, "negation"),
    "div@no_rounding_mode": e.div,
    "clamp": clamp,
    "where": lambda x, condition, other: e.where(condition, x, other),
    "allclose": lambda a, b, rtol, atol: e.allclose(a, b, rtol, atol),
    "sort": lambda x, dim=-1, descending=False, stable=True: e.sort(x, dim, descending),
    "argsort": lambda x, dim=-1, descending=False, stable=True: e.argsort(x, dim, descending),
    "topk": lambda x, k, dim=-1, largest=True, sorted=True: e.topk(x, k, dim, largest),
    "multinomial": lambda x, count, replacement=False: e.multinomial(x, count, replacement),
    "einsum": lambda operands, equation: e.einsum(equation, operands),
    "flatten": lambda x, start_dim=0, end_dim=-1: e.flatten(x, start_dim, end_dim),
    "squeeze": squeeze,
    "narrow": narrow,
    "slice": lambda x, dim=0, start=0, end=1 << 62, step=1: e.slice(x, dim, start, end, step),
    "cat": lambda parts, dim=0: e.concat(parts, dim),
    "stack": lambda parts, dim=0: e.stack(parts, dim),
    "chunk": lambda x, count, dim=0: e.chunk(x, count, dim),
    "unbind": lambda x, dim=0: e.unbind(x, dim),
    "flip": lambda x, dims: e.flip(x, listed(dims)),
    "roll": lambda x, shifts, dims=None: e.roll(x, listed(shifts), listed(dims)),
    "repeat_interleave": repeat_interleave,
    "scatter": scatter,
    "index_add": lambda x, dim, index, source, alpha=1: e.index_add(x, dim, index, source, alpha),
    "arange": arange,
    "eye": eye,
    "scalar_tensor": partial(made, "scalar"),
    **{
        name: partial(lambda dtype, x, **_: e.to(x, dtype), getattr(torch, name))
        for name in ("bool", "int", "long", "half", "bfloat16", "float", "double")
    },
}
