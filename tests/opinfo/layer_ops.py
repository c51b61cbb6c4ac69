"""The functions of torch.nn.functional as calls of encore's. PyTorch has channels second, and
encore last, so these move them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from bridge import Handle
from bridge import encore as e
from tensor_ops import Table, lacks, listed

# In the order of encore's enumerations.
REDUCTIONS = ["mean", "sum", "none", "batchmean"]
PAD_MODES = ["reflect", "replicate", "circular"]
INTERPOLATIONS = {"nearest": 0, "nearest-exact": 1, "bicubic": 3}
INTERPOLATIONS |= dict.fromkeys(("linear", "bilinear", "trilinear"), 2)


def classes_last(x: Handle) -> Handle:
    return x if x.rank < 3 else e.permute(x, [0, *range(2, x.rank), 1])


def with_channels_last(x: Handle, rank: int, op: Callable[[Handle], Handle]) -> Handle:
    """An input of one dimension less than `rank` has no batch."""
    if x.rank < rank:
        return e.squeeze(with_channels_last(e.unsqueeze(x, 0), rank, op), 0)
    return e.permute(op(classes_last(x)), [0, rank - 1, *range(1, rank - 1)])


def per_axis(value: Any, axes: int) -> Any:
    values = listed(value) * (axes // len(listed(value)))
    return values[0] if axes == 1 else values


def convolve(
    name: str, axes: int, x: Handle, weight: Handle, bias: Any, groups: int = 1, **sizes: Any
) -> Handle:
    lacks(**{"padding by name": isinstance(sizes.get("padding"), str)})
    options = {"groups": groups, **{key: per_axis(size, axes) for key, size in sizes.items()}}
    return with_channels_last(x, axes + 2, lambda y: e.call(name, y, weight, bias, options))


def pool(
    name: str,
    axes: int,
    x: Handle,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    dilation: Any = 1,
    return_indices: bool = False,
) -> Handle:
    lacks(divisor_override=divisor_override, return_indices=return_indices)
    sizes = {"stride": stride or 0, "padding": padding, "dilation": dilation}
    options = {key: per_axis(size, axes) for key, size in sizes.items()}
    options |= {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    size = per_axis(kernel_size, axes)
    return with_channels_last(x, axes + 2, lambda y: e.call(name, y, size, options))


def interpolate(
    x: Handle,
    size: Any = None,
    *,
    mode: str,
    scale_factor: Any = None,
    align_corners: bool | None = None,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Handle:
    lacks(antialias=antialias)
    if recompute_scale_factor:
        size, scale_factor = [int(length * scale_factor) for length in x.shape[2:]], None
    options = {"size": listed(size), "scale_factor": listed(scale_factor)}
    every = options | {"mode": INTERPOLATIONS[mode], "align_corners": bool(align_corners)}
    return with_channels_last(x, x.rank, lambda y: e.interpolate(y, every))


def pad(x: Handle, widths: list[int], mode: str = "constant", value: float = 0) -> Handle:
    for i in range(len(widths) // 2):
        where = (x, -1 - i, widths[2 * i], widths[2 * i + 1])
        x = (
            e.pad(*where, value)
            if mode == "constant"
            else e.pad_by_mode(*where, PAD_MODES.index(mode))
        )
    return x


def over_last(name: str, x: Handle, shape: list[int], weights: list[Any], eps: float) -> Handle:
    flat = [None if weight is None else e.flatten(weight, 0, -1) for weight in weights]
    return e.reshape(e.call(name, e.flatten(x, -len(shape), -1), *flat, eps), x.shape)


def by_channel(x: Handle, op: Callable[[Handle], Handle]) -> Handle:
    lacks(**{"no channels": x.rank < 2})
    rows = e.reshape(x, [*x.shape[:2], math.prod(x.shape[2:])])
    return e.reshape(with_channels_last(rows, 3, op), x.shape)


def batch_norm(
    x: Handle,
    mean: Any,
    variance: Any,
    weight: Any,
    bias: Any,
    training: bool = False,
    momentum: float = 0,
    eps: float = 1e-5,
) -> Handle:
    if training:
        return by_channel(x, lambda y: e.batch_norm(y, weight, bias, eps, []))
    return by_channel(x, lambda y: e.batch_norm_with(y, mean, variance, weight, bias, eps))


def attention(
    q: Handle,
    k: Handle,
    v: Handle,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    enable_gqa: bool = False,
) -> Handle:
    lacks(**{"values of another size": v.shape[-1] != q.shape[-1]})
    lacks(**{"causal from the first key": is_causal and q.shape[-2] != k.shape[-2]})
    lacks(**{"batches that broadcast": q.rank != k.rank})
    if q.rank == 3:
        q, k, v = (e.unsqueeze(x, 1) for x in (q, k, v))
        return e.squeeze(attention(q, k, v, attn_mask, is_causal=is_causal), 1)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = e.where(attn_mask, 0.0, -math.inf)
    options = {"heads": q.shape[1], "key_heads": k.shape[1], "causal": is_causal, "bias": attn_mask}
    out = e.attention(*(e.flatten(e.transpose(x, 1, 2), 2, 3) for x in (q, k, v)), options)
    batch, count, queries, size = q.shape
    return e.transpose(e.reshape(out, [batch, queries, count, size]), 1, 2)


def embedding(table: Handle, ids: Handle, padding_idx: int | None = None, **rest: Any) -> Handle:
    lacks(max_norm=rest.get("max_norm"), scale_grad_by_freq=rest.get("scale_grad_by_freq"))
    return e.embedding(ids, table, None if padding_idx is None else padding_idx % table.shape[0])


def one_hot(ids: Handle, num_classes: int) -> Handle:
    lacks(**{"a count of classes from the data": num_classes < 0})
    return e.one_hot(ids, num_classes, torch.int64)


def dropout(x: Handle, p: float = 0.5, training: bool = True) -> Handle:
    return e.dropout(x, p if training else 0)


def softplus(x: Handle, **rest: Any) -> Handle:
    lacks(**rest)
    return e.softplus(x)


def loss(
    name: str, x: Handle, target: Handle, *more: Any, reduction: str = "mean", **rest: Any
) -> Handle:
    lacks(**{key: value is not None for key, value in rest.items()})
    return e.call(name, x, target, REDUCTIONS.index(reduction), *more)


def cross_entropy(x: Handle, target: Handle, reduction: str = "mean", **options: Any) -> Handle:
    labels = classes_last(target) if target.dtype.is_floating_point else target
    return e.cross_entropy(
        classes_last(x), labels, options | {"reduction": REDUCTIONS.index(reduction)}
    )


def linear_cross_entropy(
    x: Handle,
    matrix: Handle,
    labels: Handle,
    linear_bias: Any = None,
    reduction: str = "mean",
    **rest: Any,
) -> Handle:
    lacks(**{key: value is not None for key, value in rest.items()}, reduction=reduction != "mean")
    lacks(**{"soft labels": labels.dtype.is_floating_point, "several heads": matrix.rank > 2})
    return e.linear_cross_entropy(x, matrix, linear_bias, labels)


def ctc_loss(
    x: Handle, targets: Handle, frames: Any, counts: Any, reduction: str, zero_infinity: bool
) -> Handle:
    frames, counts = (
        n.to_torch().tolist() if isinstance(n, Handle) else n for n in (frames, counts)
    )
    labels = [row[:count] for row, count in zip(targets.to_torch().tolist(), counts, strict=True)]
    options = {"lengths": frames, "reduction": REDUCTIONS.index(reduction)}
    return e.ctc_loss(e.transpose(x, 0, 1), labels, options)


FUNCTIONS: Table = {
    **{
        f"{name}{axes}d": partial(adapter, f"{name}{axes}d", axes)
        for adapter, names in ((convolve, "conv conv_transpose"), (pool, "avg_pool max_pool"))
        for name in names.split()
        for axes in (1, 2)
    },
    **{f"interpolate@{mode}": interpolate for mode in INTERPOLATIONS},
    **{f"pad@{mode}": pad for mode in ("constant", *PAD_MODES)},
    **{
        name: partial(loss, name)
        for name in ("mse_loss", "l1_loss", "binary_cross_entropy_with_logits")
    },
    "relu": e.relu,
    "silu": e.silu,
    "softplus": softplus,
    "leaky_relu": lambda x, negative_slope=0.01: e.leaky_relu(x, negative_slope),
    "elu": lambda x, alpha=1: e.elu(x, alpha),
    "gelu": lambda x, approximate="none": e.gelu(x) if approximate == "none" else e.gelu_tanh(x),
    "glu": lambda x, dim=-1: e.glu(x, dim),
    "dropout": dropout,
    "linear": lambda x, weight, bias=None: e.linear(x, weight, bias),
    "embedding": embedding,
    "one_hot": one_hot,
    "normalize": lambda x, p=2, dim=1, eps=1e-12: e.normalize(x, p, dim, eps),
    "cosine_similarity": lambda a, b, dim=1, eps=1e-8: e.cosine_similarity(a, b, dim, eps),
    "layer_norm": lambda x, shape, weight=None, bias=None, eps=1e-5: over_last(
        "layer_norm", x, shape, [weight, bias], eps
    ),
    "rms_norm": lambda x, shape, weight=None, eps=2.0**-23: over_last(
        "rms_norm", x, shape, [weight], eps
    ),
    "group_norm": lambda x, groups, weight=None, bias=None, eps=1e-5: by_channel(
        x, lambda y: e.group_norm(y, groups, weight, bias, eps, [])
    ),
    "batch_norm": batch_norm,
    "scaled_dot_product_attention": attention,
    "cross_entropy": cross_entropy,
    "linear_cross_entropy": linear_cross_entropy,
    "nll_loss": lambda x, labels, **rest: loss("nll_loss", classes_last(x), labels, **rest),
    "smooth_l1_loss": lambda x, y, beta=1, **rest: loss("smooth_l1_loss", x, y, beta, **rest),
    "kl_div": lambda x, y, log_target=False, **rest: loss("kl_div", x, y, log_target, **rest),
    "ctc_loss": ctc_loss,
}
LAYER_OPS: Table = {f"nn.functional.{name}": call for name, call in FUNCTIONS.items()}
