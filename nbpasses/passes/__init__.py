"""The built-in passes, one to a file. Importing a file registers its pass."""

from nbpasses.passes import (  # noqa: F401
    common_subexpression,
    concat_in_place,
    concat_last,
    constant_folding,
    dead_code,
    decompose,
    fold_affine,
    fold_affine_forward,
    fuse_elementwise,
    graph_to_program,
    group_norm,
    identity,
    infer_clean_graph,
    memory_optimize,
    mkldnn_inplace,
    mkldnn_placement,
    offset_packing,
    pool_first,
    quantization,
    recognize_activations,
    recognize_attention,
    recognize_layer_norm,
    recognize_rms_norm,
    recompute,
    reorder,
    simplify,
    simplify_indexing,
    simplify_layout,
    sink_reshapes,
    slice_batch,
    slice_first,
    slice_heads,
    stream,
    take_over,
    views,
    winograd,
)
from nbpasses.rewrite.registry import DEFAULTS

DEFAULT_PIPELINE = (
    # Clean-up.
    "infer_clean_graph_pass",
    "dead_code_pass",
    "quantization_pass",
    "constant_folding_pass",
    "identity_pass",
    "common_subexpression_pass",
    # Recognising what exporters took apart.
    "recognize_layer_norm_pass",
    "recognize_rms_norm_pass",
    "recognize_activations_pass",
    "recognize_attention_pass",
    "group_norm_pass",
    "sink_reshapes_pass",
    # Folding.
    "simplify_indexing_pass",
    "simplify_layout_pass",
    "simplify_pass",
    "fold_affine_pass",
    "fold_affine_forward_pass",
    # Fusion and order.
    "concat_last_pass",
    "decompose_pass",
    "pool_first_pass",
    "recompute_pass",
    "fuse_elementwise_pass",
    "slice_heads_pass",
    "slice_first_pass",
    "reorder_pass",
    # Storage.
    "view_pass",
    "mkldnn_placement_pass",
    "mkldnn_inplace_pass",
    "concat_in_place_pass",
    "memory_optimize_pass",
    # What the planner may do.
    "winograd_pass",
    "slice_batch_pass",
    "stream_pass",
    "take_over_pass",
    "offset_packing_pass",
)
DEFAULTS[:] = DEFAULT_PIPELINE

__all__ = ["DEFAULT_PIPELINE"]
