"""Matrix products, and attention."""

import math
from typing import Any

import numpy as np

from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.exported import OnnxValue
from nnet.ir.tensor import Tensor
from nnet.ops.axes import broadcast, padded
from nnet.ops.dispatch import function, operand
from nnet.ops.elementwise import common_kind, expanded, summed_to
from nnet.ops.value import Value, exported_as
from nnet.ops.windows import convolve


def linear(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """x @ weight + bias, on the kernels of a 1x1 convolution."""
    if x.ndim == 1:
        return linear(x[None], weight, bias)[0]
    return convolve(x, weight, bias, (*x.shape[:-1], weight.shape[1]), op.Window((1, 1)))


@function
def matmul(a: Any, b: Any) -> Value:
    a, b = operand(a), operand(b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-2:][0]:
        raise Error(f"the shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    try:
        broadcast(a.shape[:-2], b.shape[:-2])
    except Error:
        raise Error(f"the leading axes of {a.shape} and {b.shape} do not broadcast") from None
    if b.ndim == 1:
        y = (a * b).sum(-1)
    elif b.ndim == 2:
        y = linear(a, b)
    else:
        y = _product(a[None], b)[..., 0, :] if a.ndim == 1 else _product(a, b)
    y = exported_as(y, (a, b), lambda left, right: left.apply("MatMul", right))
    y.kind = common_kind(a, b, least="i")
    return y


def _product(a: Value, b: Value) -> Value:
    recorder = a.trace.recorder
    y = recorder.tensor((*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
    is_packable = _has_contiguous_rows(b.tensor) or _has_contiguous_rows(_flipped(b).tensor)
    recorder.emit(op.Multiply(a.tensor, b.tensor if is_packable else b.dense, y))

    def backward(dy: Value) -> tuple[Value, Value]:
        by_a, by_b = _product(dy, _flipped(b)), _product(_flipped(a), dy)
        return summed_to(by_a, a.shape), summed_to(by_b, b.shape)

    return Value(y, (a, b), backward)


def _flipped(x: Value) -> Value:
    return x.transpose(*range(x.ndim - 2), -1, -2)


def _has_contiguous_rows(tensor: Tensor) -> bool:
    return tensor.shape[-1] == 1 or tensor.strides[-1] == 1


def _by_rows(x: Value) -> Tensor:
    return x.tensor if _has_contiguous_rows(x.tensor) else x.dense


@function
def attention(q: Any, k: Any, v: Any, bias: Any = None, causal: bool = False) -> Value:
    """softmax(q @ kᵀ / sqrt(width) + bias) @ v, on (N, heads, tokens, width).

    The bias broadcasts to (N, heads, queries, keys), and -inf in it hides a key. If `causal`, query
    i sees the keys up to i. A query that sees no key gives zeros.
    """
    q, k, v = operands = [operand(x) for x in (q, k, v)]
    for name, x, fits in (
        ("k", k, q.ndim == k.ndim == 4 and q.shape[3] == k.shape[3]),
        ("v", v, v.ndim == 4 and k.shape[2:3] == v.shape[2:3]),
    ):
        if not fits or any(n not in (1, m) for n, m in zip(x.shape[:2], q.shape, strict=False)):
            other = f"q {q.shape}" if name == "k" else f"k {k.shape}"
            raise Error(f"{other} and {name} {x.shape} do not fit as (N, heads, tokens, width)")
    scores = (*q.shape[:3], k.shape[2])
    k, v = (expanded(x, (*q.shape[:2], *x.shape[2:])) for x in (k, v))
    if bias is not None:
        operands.append(bias := operand(bias))
        if bias.kind == "b":
            raise Error("the bias is added to the scores; for a mask, use where(mask, 0, -np.inf)")
        if broadcast(bias.shape, scores) != scores:
            raise Error(f"the bias {bias.shape} does not broadcast to the scores {scores}")
        bias = expanded(bias, (*padded(bias.shape, 4)[:3], scores[3]))

    def onnx(q_: OnnxValue, k_: OnnxValue, v_: OnnxValue, *bias_: OnnxValue) -> OnnxValue:
        logits = (q_ / math.sqrt(q.shape[3])).apply("MatMul", k_.transpose(0, 1, 3, 2))
        if causal:
            places = (np.arange(scores[3], dtype=float), np.arange(scores[2], dtype=float)[:, None])
            logits = logits.builder.node("Greater", *places).apply("Where", -math.inf, logits)
        if not bias_:
            return logits.apply("Softmax", axis=-1).apply("MatMul", v_)
        logits += bias_[0]
        is_blind = logits.apply("ReduceMax", axes=[-1]).apply("Equal", -math.inf)
        return is_blind.apply("Where", 0.0, logits.apply("Softmax", axis=-1)).apply("MatMul", v_)

    return exported_as(_attend(q, k, v, bias, bool(causal)), operands, onnx)


def _attend(q: Value, k: Value, v: Value, bias: Value | None, causal: bool) -> Value:
    recorder, (images, heads, queries, _) = q.trace.recorder, q.shape
    inputs = op.Attending(
        _by_rows(q), _by_rows(k), _by_rows(v), None if bias is None else _by_rows(bias), causal
    )

    def laid_out_like(tensor: Tensor, width: int) -> Tensor:
        """So that where heads were cut from the channels, joining them again is only a view."""
        result = tensor.empty_like((*tensor.shape[:3], width))
        return result if _has_contiguous_rows(result) else recorder.tensor(result.shape)

    y, normalizers = (
        laid_out_like(inputs.q, v.shape[3]),
        recorder.tensor((images, heads, 2, queries)),
    )
    recorder.emit(op.Attend(inputs, y, normalizers))

    def backward(dy: Value) -> list[Value]:
        dq, dk, dv = (laid_out_like(tensor, tensor.shape[3]) for tensor in inputs[:3])
        by_score = None if bias is None else recorder.tensor((*q.shape[:3], k.shape[2]))
        recorder.emit(op.AttendGradient(inputs, y, normalizers, _by_rows(dy), dq, dk, dv, by_score))
        by_bias = [] if bias is None or not by_score else [summed_to(Value(by_score), bias.shape)]
        return [Value(dq), Value(dk), Value(dv), *by_bias]

    return Value(y, [q, k, v] if bias is None else [q, k, v, bias], backward)
