"""Fourier transforms."""

from typing import Any

import numpy as np

from nbpasses.formats.onnx.emitter import Emitter, Size, translates
from nbpasses.ir import Value


@translates("DFT")
def dft(
    b: Emitter,
    x: Value,
    length: Value | None = None,
    axis: Any = None,
    *,
    inverse: int,
    onesided: int,
) -> Value:
    return b("fft", x, axis=axis, length=length, inverse=bool(inverse), onesided=bool(onesided))


@translates("STFT")
def stft(
    b: Emitter,
    x: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int,
) -> Value:
    x = b.unsqueeze(x, 2) if b.rank(x) == 2 else x  # PyTorch leaves out the axis of parts.
    size: Size = b.cast(length, np.int64) if length else b.dim(window, 0) if window else b.dim(x, 1)
    end = b("add", b("subtract", b("gather", b("shape", x), [1]), size), 1)
    starts = b.unsqueeze(b("arange", end=end, step=step), 1)
    frames = b("gather", x, b("add", starts, b("arange", end=size)), axis=1)
    frames = b("multiply", frames, b.unsqueeze(window, 1)) if window else frames
    return b("fft", frames, onesided=bool(onesided))
