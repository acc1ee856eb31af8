"""From float32 filters, [filters, channels, taps], to integer codes and their scales."""

import math
from typing import NamedTuple

import numpy as np

from nbpasses.ir import Array
from nbpasses.ir.narrow import code_bits
from nbpasses.tuning.quantization import (
    DAMPING,
    FEEDBACK_COLUMNS,
    LARGEST_CODES,
    QUIET_CHANNEL,
    ROUNDED_AT_ONCE,
)

_TINY = np.finfo(np.float32).tiny


class Rounded(NamedTuple):
    #: int16, whatever their range.
    codes: Array
    #: [filters, blocks, taps], or [filters, 1, 1].
    scales: Array


def rounded_weights(
    filters: Array, codes: str, block: int | None, rows: Array | None = None
) -> Rounded:
    """With `rows` of input, [rows, channels, taps], the codes lessen the error of the products."""
    count, channels, _ = filters.shape
    high = 2 ** (code_bits(codes) - 1) - 1
    if codes == "int16":  # A sum has 32 bits. Weights and inputs share what the depth leaves.
        high, rows = math.isqrt(2**31 // channels), None
    step = max(1, ROUNDED_AT_ONCE * count // filters.size)
    parts = [_scales(filters[at : at + step], high, block) for at in range(0, count, step)]
    scales = np.concatenate(parts)
    if block and _suits_float16(scales):
        scales = scales.astype(np.float16)
    steps = scales.astype(np.float32)
    steps = steps.repeat(block, 1)[:, :channels] if block else steps
    if rows is None:
        return Rounded(_nearest(filters, steps, high).astype(np.int16), scales)
    steps = np.broadcast_to(steps, filters.shape).reshape(count, -1)
    fitted = _with_feedback(filters.reshape(count, -1), rows.reshape(len(rows), -1), steps, high)
    return Rounded(fitted.reshape(filters.shape), scales)


def _suits_float16(scales: Array) -> bool:
    sizes, limits = np.abs(scales[scales != 0]), np.finfo(np.float16)
    return bool(((sizes >= limits.tiny) & (sizes <= limits.max)).all())


def _inverse(steps: Array) -> Array:
    return np.asarray(np.divide(1, steps, out=np.zeros_like(steps), where=np.abs(steps) > _TINY))


def _nearest(weights: Array, steps: Array, high: int) -> Array:
    codes = weights * _inverse(steps)
    return np.asarray(np.rint(codes, out=codes).clip(-high - 1, high, out=codes))


def _scales(filters: Array, high: int, block: int | None) -> Array:
    if block is None:
        return np.asarray(np.abs(filters).max((1, 2), keepdims=True) / np.float32(high))
    count, channels, taps = filters.shape
    padded = np.pad(filters, ((0, 0), (0, -channels % block), (0, 0)))
    # With the blocks' own axis first, each operation below runs along contiguous memory.
    blocks = np.moveaxis(padded.reshape(count, -1, block, taps), 2, 0).copy()
    lowest, highest = blocks.min(0), blocks.max(0)
    largest = np.where(highest > -lowest, highest, lowest)
    if high > 7:
        return np.asarray(np.abs(largest) / np.float32(high))
    return np.asarray(_least_squares_scales(blocks * _inverse(largest), high) * largest)


def _least_squares_scales(blocks: Array, high: int) -> Array:
    """For blocks whose largest weight is 1. It gets a negative code, of which there is one more."""
    best, best_fit = np.zeros_like(blocks[0]), np.zeros_like(blocks[0])
    for code in LARGEST_CODES:
        codes = _nearest(blocks, np.full(1, -1 / code, np.float32), high)
        along = np.einsum("i...,i...->...", codes, blocks)
        scale = along * _inverse(np.einsum("i...,i...->...", codes, codes))
        fit = scale * along  # What this scale takes off the squared error.
        best, best_fit = np.where(fit > best_fit, scale, best), np.maximum(fit, best_fit)
    return np.asarray(best)


def _with_feedback(filters: Array, rows: Array, steps: Array, high: int) -> Array:
    """Round column by column, each making up for the errors of those before it, as GPTQ does."""
    codes = np.empty(filters.shape, np.int16)
    for start in range(0, filters.shape[1], FEEDBACK_COLUMNS):
        span = slice(start, start + FEEDBACK_COLUMNS)
        shares = _feedback_shares(rows[:, span])
        weights, sizes = filters[:, span].T.copy(), steps[:, span].T.copy()
        inverses, errors = _inverse(sizes), np.empty_like(weights)
        for column, weight in enumerate(weights):
            code = np.rint((weight + shares[column, :column] @ errors[:column]) * inverses[column])
            np.minimum(np.maximum(code, -high - 1, out=code), high, out=code)
            errors[column] = weight - code * sizes[column]
            weight[:] = code
        codes[:, span] = weights.T
    return codes


def _feedback_shares(rows: Array) -> Array:
    """Entry [j, i] is the share of column i's error that the later column j can make up for."""
    wide = rows.astype(np.float64)
    covariance = wide.T @ wide
    energies = covariance.diagonal()
    damping = DAMPING * rows.shape[1] / len(rows)
    covariance += np.diag(damping * (energies + QUIET_CHANNEL * energies.mean()) + _TINY)
    # The covariance is `upper @ upper.T`.
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)


def channel_sizes(array: Array) -> Array:
    """Each channel's root mean square, and no less than a share of the typical one."""
    sizes = np.sqrt(np.square(array, dtype=np.float64).mean((0, 2)))
    awake = sizes[sizes > 0]
    return np.asarray(sizes + (QUIET_CHANNEL * np.median(awake) if awake.size else 1))


def equalizing_factors(input_sizes: Array, weight_sizes: Array) -> Array:
    """What to multiply the input's channels by, and divide the weights' by.

    Both roundings' squared errors go with `sum((x f)^2) * sum((w / f)^2)`, which this minimises.
    """
    factors = np.sqrt(weight_sizes / input_sizes)
    return np.asarray(factors / np.median(factors), np.float32)
