"""How a narrow weight lies in its panels, and which weights can. No processor changes this."""

import math
from typing import NamedTuple

from nbpasses.ir import Node
from nbpasses.ir.narrow import NarrowWeight, code_bits, transposed
from nbpasses.kernels.common.images import MAX_TAPS
from nbpasses.kernels.common.packing import MOST_LANES
from nbpasses.ops import attrs_of
from nbpasses.ops.blocks import GRANULE, is_centred, levels_for
from nbpasses.ops.narrow import PLAIN_LAYERS
from nbpasses.tuning.kernels import FEW_LANES

#: A variant names a storage or an arithmetic by its place in these.
STORAGES = ("float16", "bfloat16", "int16", "uint8", "uint4", "uint6")
ARITHMETICS = ("float32", "bfloat16", "int16", "int8")
#: A panel starts with a row of biases and a row of scales.
HEADER_ROWS = 2


def storage_of(format: str) -> int:
    """Signed codes of up to a byte are stored unsigned."""
    return STORAGES.index(f"u{format}" if format in ("int8", "int6", "int4") else format)


class Form(NamedTuple):
    """After its header, a panel has a *segment* for each block of each tap.

    That is a row of scales, one of zero points and one of the filters' sums, each only if the form
    has it, and then the codes. A row of codes has as many channels in a lane as one instruction
    multiplies. Two vectors of filters share each byte of 4-bit codes. 6-bit codes have their low
    bits in that way, and then half as many bytes with the high bits of the same two vectors: from
    the least significant on, of both vectors' first halves, and of their second halves.
    """

    storage: int
    arithmetic: int
    #: The bytes of a scale in a segment; 0 if the header's serve.
    scale_bytes: int
    #: Without them, all codes have one zero point.
    has_zeros: int
    #: The rows are centred, and the centre weighs the sum of a segment's weights.
    has_sums: int
    #: There is more than one segment.
    is_segmented: int

    @property
    def bits(self) -> int:
        return code_bits(STORAGES[self.storage])

    @property
    def channels_in_lane(self) -> int:
        return 32 // code_bits(ARITHMETICS[self.arithmetic])

    def code_bytes(self, vectors: int) -> int:
        """Of one lane, in one row of codes."""
        held = vectors + vectors % 2 if self.bits < 8 else vectors
        return held * self.channels_in_lane * self.bits // 8

    def segment_starts(self, width: int) -> tuple[int, int, int]:
        """Where a segment of so many filters has its zero points, its sums and its codes."""
        zeros = width * self.scale_bytes
        sums = zeros + width * self.has_zeros
        return zeros, sums, sums + width * 4 * self.has_sums

    def segment_bytes(self, vectors: int, length: int) -> int:
        """Of one lane, for a block of this length."""
        codes = -(-length // self.channels_in_lane) * self.code_bytes(vectors)
        return self.segment_starts(vectors)[2] + codes

    def panel_bytes(self, vectors: int, segments: int, length: int) -> int:
        """Of one lane."""
        return 4 * HEADER_ROWS * vectors + segments * self.segment_bytes(vectors, length)


class Layer(NamedTuple):
    """The weight is [filters, depth], and then any taps."""

    weight: NarrowWeight
    arithmetic: str
    block: int | None

    @property
    def length(self) -> int:
        return self.block or self.weight.shape[1]

    @property
    def segments(self) -> int:
        _, depth, *taps = self.weight.shape
        return math.prod(taps) * -(-depth // self.length)

    @property
    def form(self) -> Form:
        weight, scale, zero = self.weight, self.weight.scale, self.weight.zero
        return Form(
            storage_of(weight.packed_format),
            ARITHMETICS.index(self.arithmetic),
            scale.dtype.itemsize if scale and math.prod(scale.shape[1:]) > 1 else 0,
            int(zero is not None and math.prod(zero.shape) > 1),
            int(is_centred(self.arithmetic, self.block)),
            int(self.segments > 1),
        )

    @property
    def nbytes(self) -> int:
        """Once packed, for the widest vectors."""
        vectors = -(-self.weight.shape[0] // MOST_LANES)
        return MOST_LANES * self.form.panel_bytes(vectors, self.segments, self.length)


def layer_of(node: Node) -> Layer:
    """Of a convolution or a matmul by a narrow weight, before `narrow_pass` or after."""
    attrs, weight = attrs_of(node), node.inputs[1].weight
    assert weight is not None
    if len(weight.shape) == 2 and not attrs.get("transpose_y"):
        weight = transposed(weight, (1, 0))
    assert isinstance(weight, NarrowWeight)
    if "arithmetic" in attrs:
        return Layer(weight, attrs["arithmetic"], attrs["block"])
    lengths = [weight.block_along(1)] if weight.varies_along(1) else []
    if weight.row_block and weight.arithmetic.startswith("int"):
        lengths.append(weight.row_block)
    block = math.gcd(*lengths)
    return Layer(weight, weight.arithmetic, block if 0 < block < weight.shape[1] else None)


def levels_of(node: Node) -> int:
    """The largest code to which a layer of integer arithmetic may round its input."""
    layer, weight = layer_of(node), node.inputs[1].weight
    assert isinstance(weight, NarrowWeight)
    return levels_for(layer.arithmetic, layer.length, weight.largest_step)


def why_wide(node: Node) -> str | None:
    """Why a layer's narrow weight must be widened in memory, or None if a kernel reads it."""
    attrs, (x, weight) = attrs_of(node), node.inputs[:2]
    is_conv = node.op.endswith("conv2d")
    if not is_conv and (
        len(weight.dims) != 2 or len(x.shape or ()) < 2 or attrs.get("transpose_x")
    ):
        return "it is not the product of rows with one matrix"
    if attrs.get("groups", 1) > 1:
        return "it has groups"
    layer = layer_of(node)
    filters, depth, *taps = layer.weight.shape
    if min(filters, depth) < FEW_LANES:
        return "it has too few channels to fill a vector"
    if not 0 < math.prod(taps) <= MAX_TAPS:
        return "it has too many taps"
    if (layer.block or 0) % GRANULE:
        return f"its scales or zero points do not each cover a multiple of {GRANULE} channels"
    if layer.weight.axis != 1 and (layer.weight.block or 1) > 1:
        return "its blocks do not lie along its channels"
    if layer.arithmetic.startswith("int") and levels_of(node) < 127:
        return "its sums could overflow"
    return None


def stays_narrow(node: Node) -> bool:
    """Whether the node is a layer whose weight a kernel reads narrow."""
    is_layer = PLAIN_LAYERS.get(node.op, node.op) in PLAIN_LAYERS.values()
    return is_layer and isinstance(node.inputs[1].weight, NarrowWeight) and not why_wide(node)
