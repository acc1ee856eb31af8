"""The built-in passes, by family. Importing a file registers its pass."""

# ruff: noqa: F401

from nbpasses.passes.cleanup import (
    common_subexpression,
    constant_folding,
    dead_code,
    identity,
    infer_clean_graph,
    quantization,
    widen,
)
from nbpasses.passes.fold import (
    decompose,
    fold_affine,
    fold_affine_forward,
    fuse_elementwise,
    pool_first,
    scale_last,
    simplify,
    simplify_indexing,
)
from nbpasses.passes.layout import (
    forward_recurrence,
    group_norm,
    simplify_layout,
    sink_reshapes,
    subsample_first,
    turn_images,
)
from nbpasses.passes.recognize import (
    activations,
    attention,
    layer_norm,
    position_bias,
    rms_norm,
    slice_assignment,
)
from nbpasses.passes.schedule import recompute, reorder, slice_batch, stream, winograd
from nbpasses.passes.storage import (
    concat_in_place,
    graph_to_program,
    memory_optimize,
    mkldnn_inplace,
    mkldnn_placement,
    offset_packing,
    take_over,
    views,
)
from nbpasses.passes.tiling import (
    concat_last,
    slice_first,
    slice_heads,
    slice_hidden,
    split_projections,
)
from nbpasses.rewrite.registry import DEFAULTS

#: The default passes by family, in the order in which they run.
FAMILIES = {
    "Clean-up": (
        "infer_clean_graph_pass",
        "dead_code_pass",
        "quantization_pass",
        "constant_folding_pass",
        "widen_pass",
        "identity_pass",
        "common_subexpression_pass",
    ),
    "Recognising layers": (
        "slice_assignment_pass",
        "recognize_layer_norm_pass",
        "recognize_rms_norm_pass",
        "recognize_activations_pass",
        "recognize_attention_pass",
        "group_norm_pass",
        "sink_reshapes_pass",
    ),
    "Folding": (
        "simplify_indexing_pass",
        "simplify_layout_pass",
        "simplify_pass",
        "position_bias_pass",
        "fold_affine_pass",
        "fold_affine_forward_pass",
    ),
    "Fusion and order": (
        "concat_last_pass",
        "decompose_pass",
        "pool_first_pass",
        "subsample_first_pass",
        "scale_last_pass",
        "fuse_elementwise_pass",
        "forward_recurrence_pass",
        "split_projections_pass",
        "slice_heads_pass",
        "slice_hidden_pass",
        "slice_first_pass",
        "turn_images_pass",
        "reorder_pass",
        "recompute_pass",
    ),
    "Storage": (
        "view_pass",
        "mkldnn_placement_pass",
        "mkldnn_inplace_pass",
        "concat_in_place_pass",
        "memory_optimize_pass",
    ),
    "Planning": (
        "winograd_pass",
        "slice_batch_pass",
        "stream_pass",
        "offset_packing_pass",
        "take_over_pass",
    ),
}
DEFAULT_PIPELINE = tuple(name for names in FAMILIES.values() for name in names)
DEFAULTS[:] = DEFAULT_PIPELINE

__all__ = ["DEFAULT_PIPELINE", "FAMILIES"]
