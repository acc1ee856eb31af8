"""Paddle's formats: ProgramDesc (`.pdmodel`, `__model__`), PIR (`.json`) and their weights."""

from pathlib import Path

from nbpasses.formats.files import read_program_bytes
from nbpasses.formats.locate import model_name
from nbpasses.formats.paddle.desc import decode
from nbpasses.formats.paddle.params import read_weights
from nbpasses.formats.paddle.pir import parse_pir
from nbpasses.formats.paddle.program import Program, save
from nbpasses.formats.paddle.reader import Reader
from nbpasses.formats.paddle.structure import network_of
from nbpasses.ir import Graph

__all__ = ["Program", "read_paddle", "save"]


def read_paddle(path: Path) -> Graph:
    data = read_program_bytes(path)
    is_pir = path.suffix == ".json" or data.startswith(b"{")
    network = parse_pir(data) if is_pir else network_of(decode(data))
    records = read_weights(path, network.variables.values())
    weights = {name: record.weight for name, record in records.items()}
    return Reader(model_name(path), network, weights).graph
