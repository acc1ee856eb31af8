"""A chain of element-wise ops on strips of pixels."""

from nbpasses.kernels.common.arguments import PointwiseArgs
from nbpasses.kernels.common.strips import STRIP, Strips
from nbpasses.kernels.emit.access import prefetch
from nbpasses.kernels.emit.control import either
from nbpasses.kernels.emit.elements import Element
from nbpasses.kernels.emit.records import Box, read
from nbpasses.kernels.emit.values import Int
from nbpasses.tuning.kernels import PREFETCH_BYTES


def elementwise(args_address: Int, box_address: Int, tall: int, *codes: int) -> None:
    """`runs`, for pixels of few channels."""
    args, box = read(PointwiseArgs, args_address), read(Box, box_address)
    (source, operands), results = map(Element, codes[:2]), args.epilogue.results(codes[2])
    strips = Strips(box, args.y, args.epilogue, args.channels, STRIP, bool(tall), operands, results)
    for _ in strips.rows(args.items):
        sources = strips.follow(args.x)
        for strip in strips.along_row():
            pixels = sources(strip)
            for slab in strips.slabs(strip):
                for same in either(args.x.channel.equals(0)):
                    for cell, pixel in zip(slab.cells, pixels, strict=True):
                        if same:
                            cell.value = source.splat(pixel)
                        else:
                            cell.value = source.load(pixel, slab.channel, slab.lanes)
                            prefetch(pixel + slab.channel * source.size + PREFETCH_BYTES)
