"""The speed of one product in each narrow form: `python -m benchmarks.narrow_products`.

A band of 120 rows shows the arithmetic. One row through 134 million weights, as a small decoder's
token takes, shows the wait for memory.
"""

import ml_dtypes
import numpy as np

import nbpasses as nbp
from nbpasses.ir import ArrayWeight, Weight
from nbpasses.ir.narrow import NarrowWeight

# The codes, the arithmetic and the length of a block.
FORMS = (
    ("float32", "float32", None),
    ("float16", "float32", None),
    ("int8", "float32", None),
    ("bfloat16", "bfloat16", None),
    ("int16", "int16", None),
    ("int8", "int16", None),
    ("int8", "int8", None),
    ("int4", "int8", 32),
)
DEPTH, FILTERS, DECODER_MATRICES = 576, 1536, 152


def _weight(seed: int, codes: str, arithmetic: str, block: int | None) -> Weight:
    numbers = np.random.default_rng(seed).integers(-8, 8, (DEPTH, FILTERS), np.int8)
    stored = ArrayWeight(numbers.astype(getattr(ml_dtypes, codes, codes)))
    if codes == "float32":
        return stored
    scale = ArrayWeight(np.full((DEPTH // (block or DEPTH), FILTERS), 0.01, np.float32))
    return NarrowWeight(stored, scale, axis=0, block=block or DEPTH, arithmetic=arithmetic)


def _measure(rows: int, weights: list[Weight]) -> tuple[float, int]:
    """The seconds of the products alone, and the bytes of their weights."""
    b = nbp.GraphBuilder()
    x = b.input("x", (rows, DEPTH))
    graph = b.build(**{f"y{i}": x @ b.weight(weight) for i, weight in enumerate(weights)})
    model = nbp.compile(graph, threads=1)
    profile = model.profile(nbp.zoo.sample_inputs(graph), runs=20)
    seconds = sum(row.seconds for row in profile.rows if "matmul" in row.kernel)
    return seconds, model.footprint.weights_bytes


def main() -> None:
    print("| codes | arithmetic | block | 120 rows, GOP/s | a token, ms | GB/s |")
    print("|---|---|--:|--:|--:|--:|")
    for form in FORMS:
        band, _ = _measure(120, [_weight(0, *form)])
        token, nbytes = _measure(1, [_weight(seed, *form) for seed in range(DECODER_MATRICES)])
        figures = 240 * DEPTH * FILTERS / band / 1e9, token * 1e3, nbytes / token / 1e9
        cells = *(str(each or "") for each in form), *map(format, figures, (".0f", ".1f", ".0f"))
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
