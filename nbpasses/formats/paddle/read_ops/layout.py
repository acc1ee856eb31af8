"""Ops that move elements without computing."""

from nbpasses.formats.emitter import (
    TO_THE_END,
    Ints,
    length_of,
    rank_of,
    require,
)
from nbpasses.formats.paddle.call import Call, reads
from nbpasses.ir import Value

PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@reads("assign share_data memcpy", ignore="dst_place_type")
def assign(call: Call, x: Value) -> Value:
    return x if x.weight is not None else call("assign", x)


@reads("assign_out", "")
def assign_out(call: Call, x: Value, output: Value) -> Value:
    return x


@reads("reshape", "reshape reshape2", shape="ShapeTensor Shape", ignore="inplace")
def reshape(call: Call, x: Value, shape: Ints = ()) -> Value:
    return call("reshape", x, shape=shape)


@reads("flatten", "flatten_contiguous_range")
def flatten(call: Call, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    return call("flatten", x, start=start_axis, stop=stop_axis)


@reads("", "flatten flatten2")
def flatten_to_matrix(call: Call, x: Value, *, axis: int = 1) -> Value:
    if axis in (0, rank_of(x)):
        return call.reshape(x, *((-1, 1) if axis else (1, -1)))
    x = call("flatten", x, start=axis)
    return x if axis == 1 else call("flatten", x, start=0, stop=axis - 1)


@reads("squeeze", "squeeze squeeze2")
def squeeze(call: Call, x: Value, axes: tuple[int, ...] = ()) -> Value:
    """Paddle keeps a named axis whose size is not 1."""
    rank, shape = rank_of(x), x.shape or ()
    if not axes:
        return call("squeeze", x)
    gone = {a % rank for a in axes if rank and (shape[a] == 1 or isinstance(shape[a], str))}
    return call("squeeze", x, axes=sorted(gone))


@reads("unsqueeze", "unsqueeze unsqueeze2", axes="AxesTensorList AxesTensor")
def unsqueeze(call: Call, x: Value, axes: tuple[int, ...]) -> Value:
    """Paddle inserts the axes one after another."""
    is_new = [False] * rank_of(x)
    for axis in axes:
        is_new.insert(axis + len(is_new) + 1 if axis < 0 else axis, True)
    return call("unsqueeze", x, axes=[axis for axis, new in enumerate(is_new) if new])


@reads("transpose", "transpose transpose2", perm="axis", ignore="data_format")
def transpose(call: Call, x: Value, *, perm: tuple[int, ...] = ()) -> Value:
    return call("transpose", x, perm=perm)


@reads("concat", axis="AxisTensor")
def concat(call: Call, x: list[Value], axis: int = 0) -> Value:
    return call("concat", *x, axis=axis)


@reads("stack", results="Y")
def stack(call: Call, x: list[Value], *, axis: int = 0) -> Value:
    parts = [
        call.reshape(part, 1) if part.shape == () else call("unsqueeze", part, axes=(axis,))
        for part in x
    ]
    return call("concat", *parts, axis=axis)


@reads("split", axis="AxisTensor", sections="SectionsTensorList")
def split(call: Call, x: Value, sections: Ints = (), axis: int = 0, *, num: int = 0) -> list[Value]:
    count = len(call.declared)
    if num or sections == ():
        return call.several(count, "split", x, axis=axis, parts=count)
    return call.several(count, "split", x, axis=axis, sections=sections)


@reads("split_with_num", "")
def split_with_num(call: Call, x: Value, axis: int, *, num: int) -> list[Value]:
    return split(call, x, axis=axis, num=num)


@reads("unbind unstack", results="Out Y")
def unbind(call: Call, x: Value, *, axis: int = 0, num: int = 0) -> tuple[list[Value], ...]:
    parts = [call("squeeze", part, axes=(axis,)) for part in split(call, x, axis=axis)]
    return parts, parts


@reads("expand", "expand_v2", shape="Shape expand_shapes_tensor")
def expand(call: Call, x: Value, shape: Ints = ()) -> Value:
    return call("expand", x, shape=shape)


@reads("expand_as", "expand_as_v2", y="Y target_tensor")
def expand_as(
    call: Call, x: Value, y: Value | None = None, *, target_shape: tuple[int, ...] = ()
) -> Value:
    return call("expand", x, shape=target_shape if y is None else call.dims(y))


@reads(
    "tile",
    "tile expand",
    repeat_times="RepeatTimes repeat_times_tensor ExpandTimes expand_times_tensor expand_times",
)
def tile(call: Call, x: Value, repeat_times: Ints = ()) -> Value:
    missing = length_of(repeat_times) - rank_of(x)
    if missing > 0:
        x = call("unsqueeze", x, axes=tuple(range(missing)))
    return call("tile", x, repeats=call.ints((1,) * -missing, repeat_times))


@reads("flip", "flip reverse")
def flip(call: Call, x: Value, *, axis: tuple[int, ...]) -> Value:
    starts, ends = (-1,) * len(axis), (-TO_THE_END,) * len(axis)
    return call("slice", x, starts=starts, ends=ends, axes=axis, steps=starts)


@reads("roll", shifts="ShiftsTensor")
def roll(call: Call, x: Value, shifts: tuple[int, ...], *, axis: tuple[int, ...] = ()) -> Value:
    require(axis, "it rolls the flattened tensor")
    for along, shift in zip(axis, shifts, strict=True):
        along %= rank_of(x)
        size = call.dims(x, along, along + 1)
        if isinstance(size, Value):
            cut: Ints = call("remainder", call.constant([-shift]), size)
        else:
            cut = (-shift % max(1, size[0]),)
        tail = call("slice", x, starts=cut, ends=(TO_THE_END,), axes=(along,))
        head = call("slice", x, starts=(0,), ends=cut, axes=(along,))
        x = call("concat", tail, head, axis=along)
    return x


@reads("pad")
def pad(call: Call, x: Value, pad_value: float = 0.0, *, paddings: tuple[int, ...]) -> Value:
    return call("pad", x, pads=paddings[0::2] + paddings[1::2], value=pad_value)


@reads("pad3d", "pad3d pad2d", pad_value="value")
def pad_spatial(
    call: Call,
    x: Value,
    paddings: Ints,
    *,
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NC",
) -> Value:
    """pad3d's amounts start with the last axis, and pad2d's with the first."""
    befores, afters = ([4, 2, 0], [5, 3, 1]) if call.type == "pad3d" else ([0, 2], [1, 3])
    zero = 2 * len(befores)
    order = []
    for side in (befores, afters):
        order += [zero, zero, *side] if data_format.startswith("NC") else [zero, *side, zero]
    pads = call.pick(call.ints(paddings, 0), order)
    return call("pad", x, pads=pads, mode=PAD_MODES.get(mode, mode), value=pad_value)
