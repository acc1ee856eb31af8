"""NAME...: export networks of the survey into the cache."""

import sys
import traceback
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks import cache
from benchmarks.export import modules
from benchmarks.survey import files
from benchmarks.survey.manifest import NETWORKS, Exported


class Results(torch.nn.Module):  # type: ignore[misc]
    """Gives a transformers model positional inputs, and only the outputs that its users want."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *tensors: Any) -> Any:
        results = self.model(**dict(zip(self.names, tensors, strict=True)))
        heads = tuple(results[key] for key in ("logits", "pred_boxes") if key in results)
        return heads or results.last_hidden_state


def _build(network: Exported) -> Any:
    if network.is_handwritten:
        return getattr(modules, network.builder)(**network.config)
    import transformers

    kind = getattr(transformers, network.builder)
    config = kind.config_class(**network.config)
    config.use_cache = False
    return Results(kind(config), list(network.inputs))


def _example(name: str, shape: tuple[int, ...]) -> Any:
    if name.endswith("_ids"):
        return torch.randint(3, 1000, shape)
    return torch.ones(shape, dtype=torch.int64) if name.endswith("_mask") else torch.randn(shape)


def _imitate_training(model: Any, examples: tuple[Any, ...]) -> None:
    """Exporters drop or merge fresh ones and zeros, and fresh batch norms let values die away."""
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter += 0.1 * torch.randn_like(parameter)

    def fit(norm: Any, operands: tuple[Any, ...]) -> None:
        # One spread for all channels: a pooled map has too few numbers for each to have its own.
        spread = operands[0].square().mean()
        norm.running_var.uniform_(0.8, 1.2).mul_(spread)
        norm.running_mean.normal_(0, 0.1).mul_(spread.sqrt())
        norm.weight.uniform_(0.8, 1.2)

    kinds = (torch.nn.BatchNorm1d, torch.nn.BatchNorm2d, torch.nn.BatchNorm3d)
    norms = [module for module in model.modules() if isinstance(module, kinds)]
    hooks = [norm.register_forward_pre_hook(fit) for norm in norms]
    if hooks:
        model(*examples)
    for hook in hooks:
        hook.remove()


def _quantize(target: Path, feed: dict[str, Any]) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        get_next = partial(next, iter([feed]), None)

    quantization.quantize_static(target, target, Reader(), per_channel=True)


def export(network: Exported, folder: Path) -> None:
    torch.manual_seed(0)
    model = _build(network).eval()
    examples = tuple(_example(name, shape) for name, shape in network.inputs.items())
    with torch.no_grad():
        _imitate_training(model, examples)
    if network.precision == "float16":
        model, examples = model.half(), tuple(example.half() for example in examples)
    target, names = folder / files.FILE_NAME, list(network.inputs)
    opset = 18 if network.dynamo else 17
    torch.onnx.export(
        model, examples, target, input_names=names, dynamo=network.dynamo, opset_version=opset
    )
    if network.precision == "int8":
        _quantize(target, {name: own.numpy() for name, own in zip(names, examples, strict=True)})


def main() -> int:
    warnings.simplefilter("ignore")  # Tracing warns of every shape that it fixes.
    failed = False
    for name in sys.argv[1:]:
        print(f"Exporting {name}", file=sys.stderr, flush=True)
        network = NETWORKS[name]
        assert isinstance(network, Exported)
        try:
            cache.folder(files.folder_name(name), partial(export, network))
        except Exception:  # The others are still worth caching.
            traceback.print_exc(limit=-3)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
