"""The ways in which a layer can be narrow."""

from typing import NamedTuple

from nbpasses.tuning.quantization import BYTE_BLOCK, ROW_BLOCK, WEIGHT_BLOCK


class Format(NamedTuple):
    codes: str
    arithmetic: str = "float32"
    #: Weights that share a scale. None is a whole filter.
    block: int | None = None
    #: Channels of the input that share a scale. None is `block`, or else a whole row.
    row_block: int | None = None
    #: Whether the input's channels are first scaled to like sizes, and the weights the other way.
    equalized: bool = False

    @property
    def name(self) -> str:
        parts = [self.codes]
        if self.arithmetic not in (self.codes, "float32"):
            parts[0] += f" × {self.arithmetic}"
        parts += ["equalised"] * self.equalized + ["in blocks"] * bool(self.row_block)
        return ", ".join(parts)


BYTES = Format("int8", "int8")
#: Each arithmetic adds less error than the weights' own rounding, or as much.
WITHOUT_SAMPLES = {
    "float16": Format("float16"),
    "bfloat16": Format("bfloat16", "bfloat16"),
    "int8": Format("int8", "int16", BYTE_BLOCK),
    "int6": Format("int6", "int8", BYTE_BLOCK),
    "int4": Format("int4", "int8", WEIGHT_BLOCK),
}
#: The first of each list is the one whose effect on the outputs is measured.
FOR_PRODUCTS = (
    BYTES,
    BYTES._replace(equalized=True),
    BYTES._replace(equalized=True, row_block=ROW_BLOCK),
    Format("int8", "int16"),
    Format("int8", "int16", equalized=True),
    # As fast and as small as bfloat16, with an eighth of its error, and on any CPU.
    Format("int16", "int16"),
    WITHOUT_SAMPLES["float16"],
    WITHOUT_SAMPLES["int4"],
)
#: For a layer whose input was not seen.
FOR_UNSEEN = tuple(WITHOUT_SAMPLES[codes] for codes in ("int8", "float16", "int4"))
FOR_TABLES = (
    Format("int8"),
    Format("int8", block=WEIGHT_BLOCK),
    Format("float16"),
    Format("int4", block=WEIGHT_BLOCK),
)
