"""`Program`: a ProgramDesc and its weights, kept byte for byte."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from nbpasses.display import Displayed
from nbpasses.errors import FormatError, UnsupportedError
from nbpasses.formats.files import PathLike, blaming, read_program_bytes
from nbpasses.formats.locate import locate, model_name
from nbpasses.formats.paddle.blocks import Block, Variable
from nbpasses.formats.paddle.desc import decode, dialect_of, encode
from nbpasses.formats.paddle.params import Record, combined_file, read_weights
from nbpasses.formats.paddle.reader import Reader
from nbpasses.formats.paddle.store import program_path
from nbpasses.formats.paddle.structure import network_of
from nbpasses.formats.paddle.versions import restore_variables
from nbpasses.formats.paddle.writer import Writer
from nbpasses.formats.replacing import write_together
from nbpasses.ir import Graph, Weight
from nbpasses.ir.verify import require_graph
from nbpasses.units import format_bytes

#: In a graph's `attrs`: the variables that its program declared in block 0 and never used.
IDLE_VARIABLES = "idle_variables"


class Program(Displayed):
    """Blocks hold variables and ops, and an op names variables, which it may write again.

    A program does not change: `blocks` is a view of `data`, the bytes of its file.
    """

    def __init__(self, data: bytes, records: Mapping[str, Record], name: str = "program") -> None:
        self.data, self.name = data, name
        self._records = records

    @classmethod
    def load(cls, path: PathLike) -> Program:
        """Read a `.pdmodel` or a `__model__`, named as for `nbp.load`."""
        file = locate(path)
        if file.suffix == ".json" and file.with_suffix(".pdmodel").exists():
            file = file.with_suffix(".pdmodel")
        data = read_program_bytes(file)
        with blaming(file):
            if file.suffix in (".json", ".onnx"):
                raise FormatError(
                    "it is not a ProgramDesc: use `Program.from_graph(nbp.load(...))`"
                )
            blocks = decode(data)
            variables = (variable for block in blocks for variable in block.variables.values())
            program = cls(data, read_weights(file, variables), model_name(file))
        program.blocks = blocks
        return program

    @classmethod
    def from_graph(
        cls, graph: Graph, *, shared: bool = True, unused: Iterable[Variable] = ()
    ) -> Program:
        """Values that share storage become one variable, unless `shared` is false.

        `unused` are further variables to declare in block 0.
        """
        require_graph(graph)
        writer = Writer(graph, shared)
        for variable in unused:
            if variable.name not in writer.naming.homes:
                writer.blocks[0].variables.setdefault(variable.name, variable)
        data = encode(writer.blocks, [value.name for value in graph.inputs])
        return cls(data, {k: Record(w) for k, w in writer.naming.weights.items()}, graph.name)

    @cached_property
    def blocks(self) -> list[Block]:
        return decode(self.data)

    @property
    def weights(self) -> dict[str, Weight]:
        return {name: record.weight for name, record in self._records.items()}

    @property
    def used_names(self) -> Collection[str]:
        """The variables that some op of some block reads or writes."""
        return {name for block in self.blocks for op in block.ops for name in op.reads + op.writes}

    def to_graph(self) -> Graph:
        """A variable's versions are the values `t`, `t@1`, ..., which share the storage `t`.

        `graph.attrs["control_vars"]` orders each version's writer and readers before the next.
        """
        with blaming(Path(self.name)):
            network = network_of(self.blocks, dialect_of(self.data))
            reader = Reader(self.name, network, self.weights)
        restore_variables(reader.graph, reader.versions)
        used, declared = self.used_names, self.blocks[0].variables.values()
        idle = (each for each in declared if each.name not in used and not each.persistable)
        reader.graph.attrs[IDLE_VARIABLES] = tuple(idle)
        return reader.graph

    def save(self, path: PathLike) -> Path:
        """Write the `.pdmodel` and, beside it, the `.pdiparams`. Return the former's path."""
        model = program_path(path)
        params = model.with_suffix(".pdiparams")
        lacking = [name for name, weight in self.weights.items() if not weight.available]
        with blaming(model, "write"):
            if model.with_suffix(".json").exists() and params.exists():
                raise FormatError(
                    f"{params.name} holds the weights of {model.stem}.json, which would stop "
                    "working: choose another name or folder"
                )
            if not lacking:
                write_together({params: combined_file(self._records), model: [self.data]})
            elif params.exists() or any(r.header for r in self._records.values()):
                raise UnsupportedError(
                    f"the weight `{lacking[0]}` is missing, so the program cannot be saved with "
                    "weights, or beside those of another"
                )
            else:
                write_together({model: [self.data]})
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data, self._records, self.name)

    def __str__(self) -> str:
        lines = []
        for index, block in enumerate(self.blocks):
            lines.append(f"block {index}{f' in block {block.parent}' if index else ''}:")
            lines += [f"  var {variable}" for variable in block.variables.values()]
            lines += [f"  {op}" for op in block.ops]
        return "\n".join(lines)

    def __repr__(self) -> str:
        ops = sum(len(block.ops) for block in self.blocks)
        variables = sum(len(block.variables) for block in self.blocks)
        size = sum(weight.nbytes for weight in self.weights.values())
        blocks = f"{len(self.blocks)} block{'s' * (len(self.blocks) > 1)}"
        return (
            f"<Program {self.name}: {blocks}, {ops} ops, {variables} variables, "
            f"{format_bytes(size)} of weights>"
        )


def save(graph: Graph, path: PathLike) -> Path:
    """Write a graph as a `.pdmodel` and a `.pdiparams` that Paddle runs. Return the former's path.

    `path` is the `.pdmodel`, the two files' common prefix, or a folder. Every value gets a variable
    of its own. If saving fails, existing files stay as they were.
    """
    if isinstance(graph, Program):
        return graph.save(path)
    program = Program.from_graph(graph, shared=False)
    for weight in program.weights.values():
        if not weight.available:
            with blaming(program_path(path), "write"):
                weight.array()
    return program.save(path)
