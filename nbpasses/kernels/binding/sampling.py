"""Bind grid samples and the pooling of boxes."""

from collections.abc import Iterator

from nbpasses.kernels.binding.channelwise import image
from nbpasses.kernels.code.sampling import Mode, Padding, SampleArgs, grid_sample, roi_align
from nbpasses.kernels.emit.records import float_word
from nbpasses.kernels.launch import Call
from nbpasses.plan.steps import Step
from nbpasses.program.binder import Binder


def bind_sample(binder: Binder, step: Step) -> Iterator[Call]:
    (x, places, *images), y, attrs = step.inputs, step.output, step.attrs
    items, channels, rows, columns = y.shape
    sizes = (x.shape[2], x.shape[3], channels)
    if not images:
        ends = image(binder, x), image(binder, y), binder.operand(places)
        args = SampleArgs(*ends, *sizes, items, attrs["align_corners"])
        nearest = Mode.NEAREST_AWAY if attrs["ties"] == "away" else Mode.NEAREST_EVEN
        mode = nearest if attrs["mode"] == "nearest" else Mode.LINEAR
        variant = (grid_sample, mode, Padding[attrs["padding"].upper()])
        yield Call(variant, args, rows, columns, 1, binder.sharing.split(step, rows, columns, 1))
        return
    ends = image(binder, x), binder.operand(y, (2, 0, 3, 1)), binder.operand(places, (0, 0, 1, 1))
    args = SampleArgs(*ends, *sizes, columns, attrs["aligned"])._replace(
        images=binder.operand(images[0], (0, 0, 0, 0)),
        bins=rows,
        samples=attrs["samples"],
        scale=float_word(attrs["scale"]),
    )
    yield Call((roi_align,), args, items, 1, 1)
