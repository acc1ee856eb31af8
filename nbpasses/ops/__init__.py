"""The op vocabulary: Paddle 3's names with NumPy broadcasting. Importing a family declares it."""

from nbpasses.ops import (  # noqa: F401
    assembly,
    boxes,
    caches,
    carried,
    control,
    convolution,
    einsum,
    elementwise,
    functions,
    generation,
    indexing,
    linalg,
    narrow,
    normalization,
    ordering,
    pooling,
    quantization,
    randomness,
    recurrent,
    reduction,
    resize,
    sampling,
    spectral,
    updates,
    views,
    volumes,
)
from nbpasses.ops.binding import Shapes, with_shapes
from nbpasses.ops.emit import emit, unfuse
from nbpasses.ops.evaluate import evaluate, evaluate_graph
from nbpasses.ops.facts import (
    attrs_of,
    constant,
    flops,
    is_elementwise,
    is_view,
    overwritable,
    reach,
    scalar,
)
from nbpasses.ops.inference import infer_node, infer_shapes
from nbpasses.ops.registry import OPS, Op, Reach, op_of, register_op
from nbpasses.ops.verifier import verify

__all__ = [
    "OPS",
    "Op",
    "Reach",
    "Shapes",
    "attrs_of",
    "constant",
    "emit",
    "evaluate",
    "evaluate_graph",
    "flops",
    "infer_node",
    "infer_shapes",
    "is_elementwise",
    "is_view",
    "op_of",
    "overwritable",
    "reach",
    "register_op",
    "scalar",
    "unfuse",
    "verify",
    "with_shapes",
]
