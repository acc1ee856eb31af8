"""The header, the example and the Python package, from their templates.

A name from the model enters C only as letters and digits, and Python only as a literal.
"""

from collections.abc import Sequence
from pathlib import Path
from string import Template

from nbpasses.program.export.interface import Interface, Port, constant_names
from nbpasses.program.export.records import MAX_RANK, MESSAGE_BYTES, Status
from nbpasses.tuning.runtime import ALIGNED_OUTPUT_BYTES

EXAMPLE, PACKAGE = "example.c", "__init__.py"
_TEMPLATES = Path(__file__).with_name("templates")


def sources(interface: Interface, stamp: bytes) -> dict[str, str]:
    """By the names of their files."""
    upper = interface.name.upper()
    fields = {
        "name": interface.name,
        "NAME": upper,
        "target": interface.target,
        "max_rank": MAX_RANK,
        "aligned_output_bytes": ALIGNED_OUTPUT_BYTES,
        "message_bytes": MESSAGE_BYTES,
        **{status.name: status.value for status in Status},
        "input_constants": _constants(f"{upper}_INPUT", interface.inputs),
        "output_constants": _constants(f"{upper}_OUTPUT", interface.outputs),
        "inputs": _literals(interface.inputs),
        "outputs": _literals(interface.outputs),
        "detour": "".join("./" if bit == "1" else "/" for bit in f"{int(stamp[-4:].hex(), 16):b}"),
    }
    files = {interface.header: "header.h.in", EXAMPLE: "example.c.in", PACKAGE: "package.py.in"}
    return {
        name: Template((_TEMPLATES / template).read_text()).substitute(fields)
        for name, template in files.items()
    }


def _constants(prefix: str, ports: Sequence[Port]) -> str:
    lines = []
    for ending, port in zip(constant_names(port.name for port in ports), ports, strict=True):
        pairs = zip(port.least, port.most, strict=True)
        sizes = ", ".join(
            f"{most}" if least == most else f"{least}..{most}" for least, most in pairs
        )
        lines.append(f"    {prefix}_{ending}, /* {port.dtype.name} [{sizes}] */\n")
    return "".join(lines) + f"    {prefix}S"


def _literals(ports: Sequence[Port]) -> str:
    return "".join(
        f"\n    {str(port.name)!a}: Port(np.dtype({port.dtype.name!a}), {port.least}, {port.most}),"
        for port in ports
    )
