"""Arena and time of any ONNX files with fixed shapes: `python -m benchmarks.survey FILE...`."""

import argparse
import statistics
from pathlib import Path

import nbpasses as nbp
from benchmarks import ops
from nbpasses.memory import make_plan

# These change what must be live. The others clean up, fuse, and work in place, as any runtime does.
_BELOW_THE_BOUND = {
    "recognize_attention_pass",
    "position_bias_pass",
    "group_norm_pass",
    "concat_last_pass",
    "pool_first_pass",
    "subsample_first_pass",
    "scale_last_pass",
    "recompute_pass",
    "forward_recurrence_pass",
    "split_projections_pass",
    "slice_heads_pass",
    "slice_hidden_pass",
    "slice_first_pass",
    "turn_images_pass",
    "reorder_pass",
    "concat_in_place_pass",
    "winograd_pass",
    "slice_batch_pass",
    "stream_pass",
    "take_over_pass",
}


def live_bound(graph: nbp.Graph) -> int:
    """The largest sum of live tensors in file order, after fusion and in-place reuse."""
    passes = [name for name in nbp.passes.DEFAULT_PIPELINE if name not in _BELOW_THE_BOUND]
    return make_plan(nbp.DfgPassManager(passes).run(graph).graph).bound_bytes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    print("| network | arena, MiB | of its bound | time, of the faster peer's | error |")
    print("|---|--:|--:|--:|--:|")
    shares, ratios = [], []
    for path in parser.parse_args().files:
        graph = nbp.load(path)
        model = nbp.compile(graph, threads=1)
        row = ops.compare(path, model, nbp.zoo.sample_inputs(graph), seconds=0.6)
        shares.append(model.plan.arena_bytes / live_bound(graph))
        ratios.append(row.ratio)
        figures = f"{model.plan.arena_bytes / 2**20:.2f} | {shares[-1]:.2f} | {row.ratio:.2f}"
        print(f"| {path.stem} | {figures} | {row.error:.0e} |", flush=True)
    print(
        f"\nGeometric means of {len(shares)}: {statistics.geometric_mean(shares):.2f} of the bound "
        f"({sum(share <= 0.5 for share in shares)} at half or less), and "
        f"{statistics.geometric_mean(ratios):.2f} of the time (at worst {max(ratios):.2f})."
    )


if __name__ == "__main__":
    main()
