"""Paddle's formats: ProgramDesc (`.pdmodel`, `__model__`), PIR (`.json`) and their weights."""

from pathlib import Path

from nbpasses.formats.files import read_program_bytes
from nbpasses.formats.paddle.desc import decode
from nbpasses.formats.paddle.params import read_weights
from nbpasses.formats.paddle.pir import parse_pir
from nbpasses.formats.paddle.reader import Reader
from nbpasses.formats.paddle.structure import network_of
from nbpasses.ir import Graph


def read_paddle(path: Path) -> Graph:
    data = read_program_bytes(path)
    is_pir = path.suffix == ".json" or data.startswith(b"{")
    network = parse_pir(data) if is_pir else network_of(decode(data))
    records = read_weights(path, network.variables.values())
    weights = {name: record.weight for name, record in records.items()}
    return Reader(model_name(path), network, weights).graph


def model_name(path: Path) -> str:
    """Most files are called `inference` or `model`, and then the folder tells more."""
    plain = path.stem in ("inference", "model", "__model__")
    return (plain and path.absolute().parent.name) or path.stem
