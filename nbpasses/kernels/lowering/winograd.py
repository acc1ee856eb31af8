"""When Winograd's method pays, and the scratch that it needs."""

from typing import NamedTuple

from nbpasses.ir import Node
from nbpasses.ops import attrs_of

WINOGRAD = "winograd"  # the hint on a convolution
_LEAST_CHANNELS = 16
# With fewer patches in an image, the larger weights take longer to read than the products save.
_LEAST_PATCHES = 36
_MOST_IN_A_BLOCK = {4: 16, 2: 25}
_LEAST_IN_A_BLOCK = 6
_WIDEST_PANEL = 64
_CACHED_BYTES = 2**20


class Patches(NamedTuple):
    """Patches of `size` by `size` results, `block` at a time, in each thread's scratch."""

    size: int
    block: int
    scratch_bytes: int


def unfit(node: Node) -> str | None:
    """Why the method does not apply to this convolution at any image size."""
    attrs, weight = attrs_of(node), node.inputs[1]
    if (weight.shape or ())[2:] != (3, 3) or node.late or attrs["groups"] != 1:
        return "it is not a dense 3x3 convolution"
    if attrs["stride"] != (1, 1) or attrs["dilation"] != (1, 1):
        return "it has a stride or a dilation"
    if not weight.is_static or min(weight.dims[:2]) < _LEAST_CHANNELS:
        return f"with under {_LEAST_CHANNELS} channels, the transforms cost more than they save"
    return None


def row_floats(depth: int) -> int:
    """An odd number of cache lines, so that rows do not fall into the same sets of the cache."""
    return (-(-depth // 16) | 1) * 16


def choose_patches(node: Node, scratch_limit: int, threads: int) -> Patches | None:
    if unfit(node):
        return None
    _, filters, rows, columns = node.output.dims
    depth = node.inputs[0].dims[1]
    floats = row_floats(depth) + min(_WIDEST_PANEL, -(-filters // 16) * 16)
    for size, usual in _MOST_IN_A_BLOCK.items():
        patches, each = -(-rows // size) * -(-columns // size), 4 * floats * (size + 2) ** 2
        # A larger block only saves reading the weights again, which costs nothing from the cache.
        is_cached = 4 * filters * depth * (size + 2) ** 2 <= _CACHED_BYTES
        most = usual * 3 // 4 if is_cached else usual
        block = min(most, scratch_limit // each)
        wasteful = patches * size * size > 1.5 * rows * columns
        if patches >= _LEAST_PATCHES and block >= _LEAST_IN_A_BLOCK and not wasteful:
            # Threads share the patches, so each needs room for fewer.
            block = max(min(block, most // 2), block // threads)
            return Patches(size, block, block * each)
    return None
