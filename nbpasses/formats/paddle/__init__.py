"""Paddle's formats: ProgramDesc (`.pdmodel`, `__model__`), PIR (`.json`) and their weights."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from nbpasses.formats.files import read_program_bytes
from nbpasses.formats.locate import model_name
from nbpasses.formats.paddle.blocks import Network, Variable
from nbpasses.formats.paddle.desc import decode, dialect_of, was_saved_here
from nbpasses.formats.paddle.params import read_weights
from nbpasses.formats.paddle.pir import parse_pir
from nbpasses.formats.paddle.program import Program, save
from nbpasses.formats.paddle.reader import Reader
from nbpasses.formats.paddle.reassembly import reassemble
from nbpasses.formats.paddle.structure import network_of
from nbpasses.ir import UNKNOWN, Graph, Weight
from nbpasses.ops.origin import Overrides, translated

__all__ = ["Program", "read_paddle", "save"]


def read_paddle(path: Path) -> Graph:
    data = read_program_bytes(path)
    is_pir = path.suffix == ".json" or data.startswith(b"{")
    network = parse_pir(data) if is_pir else network_of(decode(data), dialect_of(data))
    records = read_weights(path, network.variables.values())
    weights = {name: record.weight for name, record in records.items()}
    is_ours = not is_pir and was_saved_here(data)
    return translated(partial(_translate, model_name(path), network, weights, is_ours))


def _translate(
    name: str, network: Network, weights: Mapping[str, Weight], is_ours: bool, overrides: Overrides
) -> Graph:
    if overrides.shapes:
        variables = {key: _resized(own, overrides) for key, own in network.variables.items()}
        for key in {*network.inputs} - overrides.shapes.keys():
            variables[key] = network.variables[key]
        network = replace(network, variables=variables)
    graph = Reader(name, network, weights).graph
    if is_ours:
        reassemble(graph)
    return graph


def _resized(variable: Variable, overrides: Overrides) -> Variable:
    """The file's sizes no longer hold once those of an input have been overridden."""
    if variable.name in overrides.shapes:
        return replace(variable, shape=overrides.shapes[variable.name])
    if variable.persistable or variable.shape in (None, (1,)):  # The latter may mean rank 0.
        return variable
    return replace(variable, shape=(UNKNOWN,) * len(variable.shape or ()))
