"""Files from ONNX Runtime's static quantiser: `python -m benchmarks.integers [MODEL ...]`.

Each is timed against its float32 original in nbpasses, and against the peers on the same file.
Errors are relative L2 distances from ONNX Runtime without its optimisations.
"""

import argparse
import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import nbpasses as nbp
from benchmarks import cache, engines, inputs, models
from benchmarks.inputs import Feed
from benchmarks.narrow import CASES, least_times
from benchmarks.planning import MIB, row, table
from benchmarks.survey import files

MODELS = ("mobilenet_v2", "mobilenet_v3", "efficientnet", "resnet50", "det", "rec")
#: The quantiser's name for each form, and for the type of activation that it recommends for it.
FORMS = {"QDQ": "QInt8", "QOperator": "QUInt8"}
# The quantiser fails on its pads.
_UNMADE = ("efficientnet", "QOperator")


def original(name: str) -> Path:
    return models.path(name, "onnx") if name in models.FORMATS else files.path(name)


def samples(name: str) -> list[Feed]:
    if name in CASES:
        return list(itertools.islice(CASES[name].stream(True), 2))
    (image,) = nbp.load(original(name)).inputs
    return [{image.name: inputs.make(name, seed=seed)["x"]} for seed in range(2)]


def quantized(name: str, form: str) -> Path:
    return cache.folder(f"static-{name}-{form}", partial(_quantize, name, form)) / "model.onnx"


def _quantize(name: str, form: str, folder: Path) -> None:
    import onnx
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        get_next = partial(next, iter(samples(name)), None)

    logging.disable(logging.WARNING)
    target, model = folder / "model.onnx", onnx.load(original(name))
    if model.opset_import[0].version < 13:  # A scale for each filter needs that.
        model = onnx.version_converter.convert_version(model, 13)
    onnx.save(model, target)
    quantization.quant_pre_process(target, target, skip_symbolic_shape=True)
    quantization.quantize_static(
        target,
        target,
        Reader(),
        quantization.QuantFormat[form],
        per_channel=True,
        activation_type=quantization.QuantType[FORMS[form]],
    )


def _report(name: str, form: str, clock: Callable[[], float]) -> list[float]:
    """Print the file's row, and give its ratios."""
    feed, path = samples(name)[0], quantized(name, form)
    shapes = inputs.shapes(feed)
    narrow, wide = (
        nbp.compile(nbp.load(each, shapes=shapes), threads=1) for each in (path, original(name))
    )
    peers = [engines.onnxruntime(path)]
    with contextlib.suppress(RuntimeError):  # It refuses some, such as those of operators.
        peers.append(engines.openvino(path, shapes=shapes))
    ours, *others = least_times([narrow.run, wide.run, *peers], feed, clock)
    (expected,) = engines.oracle(path)(feed)
    errors = (
        np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        for actual in (*narrow.run(feed).values(), *peers[0](feed))
    )
    ratios = [ours / others[0], ours / min(others[1:])]
    row(
        f"{name}, {form}",
        *(f"{seconds * 1e3:.2f}" for seconds in (ours, *others)),
        *[""] * (2 - len(peers)),
        *(f"{ratio:.2f}" for ratio in ratios),
        *(f"{model.footprint.arena_bytes / MIB:.2f}" for model in (narrow, wide)),
        *(f"{error:.3f}" for error in errors),
    )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--form", choices=FORMS)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    forms = [options.form] if options.form else FORMS
    cases = [each for each in itertools.product(options.names or MODELS, forms) if each != _UNMADE]
    times = "int8, ms", "float32", "ONNX Runtime", "OpenVINO"
    others = "arena, MiB", "in float32", "error", "ONNX Runtime's"
    table("file", *times, "over float32", "over the faster peer", *others)
    clock = time.process_time if options.cpu_time else time.perf_counter
    ratios = [_report(name, form, clock) for name, form in cases]
    means = (f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True))
    row("**geometric mean**", *[""] * len(times), *means, *[""] * len(others))


if __name__ == "__main__":
    main()
