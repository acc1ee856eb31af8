"""Keep Paddle's passes, and oneDNN, from the places where they go wrong.

A barrier is a copy. No pass fuses through an `assign`, and as oneDNN has no kernel for it, its
result has the plain layout.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nbpasses.formats.emitter import may_be_stretched
from nbpasses.formats.paddle.blocks import Block, Operation
from nbpasses.formats.paddle.naming import Naming

# These are fused even if something else reads what lies between them, which is then missing.
_FUSED_IF_SHARED = {("matmul_v2", "scale"), ("batch_norm", "relu")}
# Those that are fused into a layer, which has room for one: a second takes the place of the first.
_ACTIVATIONS = {"abs", "clip", "gelu", "hard_sigmoid", "hard_swish", "leaky_relu", "mish", "relu"}
_ACTIVATIONS |= {"relu6", "sigmoid", "sqrt", "swish", "tanh"}


def drop_unread(blocks: Sequence[Block]) -> None:
    """Paddle crashes when it folds a constant that nothing reads."""
    readers = Counter(name for block in blocks for op in block.ops for name in op.reads)
    for block in blocks[::-1]:
        kept = []
        for op in block.ops[::-1]:
            stays = (
                op.message is not None or op.type in ("feed", "fetch") or "sub_block" in op.attrs
            )
            if stays or any(readers[name] or name not in block.variables for name in op.writes):
                kept.append(op)
            else:
                readers.subtract(op.reads)
        block.ops = kept[::-1]


def add_barriers(blocks: Sequence[Block], naming: Naming) -> None:
    uses = _Uses(blocks)
    for block in blocks:
        ops = []
        for op in block.ops:
            copies = {}
            for name in dict.fromkeys(op.reads):
                if op.message is None and uses.needs_barrier(op, name):
                    copy = copies[name] = naming.claim(f"{name}.copy")
                    block.variables[copy] = replace(
                        uses.variables[name], name=copy, persistable=False
                    )
                    ops.append(Operation("assign", {"X": [name]}, {"Out": [copy]}, scope=op.scope))
            inputs = {slot: [copies.get(n, n) for n in names] for slot, names in op.inputs.items()}
            ops.append(replace(op, inputs=inputs))
        block.ops = ops


class _Uses:
    def __init__(self, blocks: Sequence[Block]) -> None:
        ops = [op for block in blocks for op in block.ops]
        self.variables = {name: own for block in blocks for name, own in block.variables.items()}
        self._makers = {name: op for op in ops for name in op.writes}
        self._readers = Counter(name for op in ops for name in op.reads)

    def _made_by(self, name: str) -> str | None:
        return self._makers[name].type if name in self._makers else None

    def _rank(self, name: str) -> int:
        return len(self.variables[name].shape or ())

    def needs_barrier(self, op: Operation, name: str) -> bool:
        if self.variables[name].is_weight:
            return op.type == "concat"  # One pass crashes on a part that no op makes.
        if op.type == "matmul_v2" and self._misleads_product(op, name):
            return True
        maker = self._made_by(name)
        if (maker, op.type) in _FUSED_IF_SHARED and self._readers[name] > 1:
            return True
        if op.type in _ACTIVATIONS and maker in (*_ACTIVATIONS, "concat"):
            return True
        if op.type != "elementwise_add" or maker == "feed" or op.attrs["axis"] != -1:
            return False  # With an axis, it adds a convolution's bias.
        # A sum is fused into the op before it, which must give the sum's own shape.
        if maker == "matmul_v2" and min(map(self._rank, self._makers[name].reads)) < 2:
            return True
        shape = self.variables[name].shape
        return any(may_be_stretched(shape, self.variables[other].shape) for other in op.reads)

    def _misleads_product(self, product: Operation, name: str) -> bool:
        # A stack of matrices is taken to be in the plain layout, whichever op made it.
        if self._rank(name) > 3 and self._made_by(name) != "feed":
            return True
        # A reshape and a transpose are fused into it, with wrong strides for some shapes.
        is_transposed = self._made_by(name) == "transpose2"
        if is_transposed and self._made_by(self._makers[name].reads[0]) == "reshape2":
            return True
        # Layers with the same input and the same weight are taken to have the same bias.
        (weight,) = product.inputs["Y"]
        return self.variables[weight].is_weight and self._readers[weight] > 1
