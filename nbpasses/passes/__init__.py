"""The built-in passes. Each folder is a family, and importing a file registers its pass."""

import importlib
import pkgutil

from nbpasses.rewrite.registry import DEFAULTS, PASSES

DEFAULT_PIPELINE = (
    "dead_code_pass",
    "quantization_pass",
    "constant_folding_pass",
    "widen_pass",
    "identity_pass",
    "common_subexpression_pass",
    "slice_assignment_pass",
    "recognize_layer_norm_pass",
    "recognize_rms_norm_pass",
    "recognize_activations_pass",
    "recognize_attention_pass",
    "group_norm_pass",
    "sink_reshapes_pass",
    "simplify_indexing_pass",
    "simplify_layout_pass",
    "simplify_pass",
    "position_bias_pass",
    "fold_affine_pass",
    "fold_affine_forward_pass",
    "concat_last_pass",
    "decompose_pass",
    "pool_first_pass",
    "subsample_first_pass",
    "scale_last_pass",
    "fuse_elementwise_pass",
    "forward_recurrence_pass",
    "split_projections_pass",
    "slice_heads_pass",
    "slice_first_pass",
    "turn_images_pass",
    "narrow_pass",
    "reorder_pass",
    "recompute_pass",
    "view_pass",
    "mkldnn_placement_pass",
    "mkldnn_inplace_pass",
    "concat_in_place_pass",
    "memory_optimize_pass",
    "winograd_pass",
    "slice_batch_pass",
    "stream_pass",
    "offset_packing_pass",
    "take_over_pass",
)
DEFAULTS[:] = DEFAULT_PIPELINE

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


def _families() -> dict[str, tuple[str, ...]]:
    families: dict[str, tuple[str, ...]] = {}
    for name in DEFAULT_PIPELINE:
        family = PASSES[name].__module__.split(".")[-2].capitalize()
        families[family] = (*families.get(family, ()), name)
    return families


#: The default passes by folder, in the order in which they run.
FAMILIES = _families()

__all__ = ["DEFAULT_PIPELINE", "FAMILIES"]
