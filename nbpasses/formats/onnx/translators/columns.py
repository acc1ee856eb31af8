"""Col2Im, which adds each block of an image back into its place."""

from nbpasses.formats.onnx.emitter import Emitter, Untranslatable, translates
from nbpasses.formats.onnx.translators.windows import Numbers, geometry_of
from nbpasses.ir import Value


@translates("Col2Im")
def columns_to_image(
    b: Emitter,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Numbers = (),
    pads: Numbers = (),
    dilations: Numbers = (),
) -> Value:
    """A scatter into the padded image, whose indices are [taps..., blocks...]."""
    if not image_shape.is_static:
        raise Untranslatable("its number of spatial axes is unknown")
    rank = image_shape.size
    geometry = geometry_of(rank, strides, pads, dilations, "NOTSET")
    before, after = geometry["padding"][:rank], geometry["padding"][rank:]
    padded = b("add", b("add", image_shape, before), after)
    places = b.array(0, image_shape.dtype)
    for axis, (stride, gap) in enumerate(
        zip(geometry["stride"], geometry["dilation"], strict=True)
    ):
        size = b.pick(padded, axis)
        span = b("scale", b.pick(block_shape, axis), scale=gap, bias=1 - gap)
        taps = b("arange", end=span, step=gap)
        starts = b("arange", end=b("add", b("subtract", size, span), 1), step=stride)
        taps = b.unsqueeze(taps, *range(1, 2 * rank - axis))
        starts = b.unsqueeze(starts, *range(1, rank - axis))
        places = b("add", b("multiply", places, size), b("add", taps, starts))
    batch, channels = b.dim(x, 0), b.quotient(b.dim(x, 1), b("prod", block_shape, keepdim=True))
    updates = b.reshape(x, batch, channels, -1)
    zeros = b.vector(batch, channels, b("prod", padded, keepdim=True))
    image = b(
        "put_along_axis",
        b("full", shape=zeros, dtype=x.dtype.name),
        b("expand", b.reshape(places, -1), shape=b("shape", updates)),
        updates,
        axis=2,
        reduce="add",
    )
    image, ends = b.reshape(image, batch, channels, padded), b("add", image_shape, before)
    return b("slice", image, starts=before, ends=ends, axes=tuple(range(2, 2 + rank)))
