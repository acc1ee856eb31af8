"""A graph back to a Paddle program, with its shared storage as reused names."""

from dataclasses import dataclass
from typing import Literal

from nbpasses.analysis import sort_nodes
from nbpasses.errors import UnsupportedError
from nbpasses.formats.paddle import Program
from nbpasses.formats.paddle.program import IDLE_VARIABLES
from nbpasses.ir import Graph
from nbpasses.rewrite import Pass, Record, register_pass

#: In the graph's `attrs`: the `Program` that the pass made.
PROGRAM = "program"
#: In the graph's `attrs`: names that an earlier pass wants left out of the program.
VARIABLES_TO_REMOVE = "variables_to_remove"


@register_pass
@dataclass(frozen=True)
class GraphToProgramPass(Pass):
    """Sort the ops and write them as a Paddle `Program`, in which shared storage is one variable.

    The program is `result.program`. Variables that the original program declared and never used
    stay, unless they are in `variables_to_remove` or in the graph's attribute of that name.
    """

    #: "TS" keeps program order where it can; "TDFS" goes depth first.
    sort: Literal["TS", "TDFS"] = "TS"
    variables_to_remove: tuple[str, ...] = ()

    runs_in_regions = False

    def run(self, graph: Graph, record: Record) -> None:
        order = sort_nodes(graph, self.sort)
        moved = sum(new is not old for new, old in zip(order, graph.nodes, strict=True))
        if moved:
            graph.reorder(order)
            record.did(None, f"the {self.sort} sort moved {moved} of {len(order)} ops")
        unwanted = {*self.variables_to_remove, *graph.attrs.get(VARIABLES_TO_REMOVE, ())}
        idle = graph.attrs.get(IDLE_VARIABLES, ())
        kept = [variable for variable in idle if variable.name not in unwanted]
        try:
            program = graph.attrs[PROGRAM] = Program.from_graph(graph, unused=kept)
        except UnsupportedError as error:
            graph.attrs.pop(PROGRAM, None)
            record.refused(None, str(error))
            return
        used, known = program.used_names, {variable.name for variable in idle}
        for name in sorted(unwanted):
            if name in used:
                record.refused(None, f"`{name}` stays declared: an op still uses it")
            elif name in known:
                record.did(None, f"left `{name}` out: no op uses it")
            else:
                record.refused(None, f"`{name}` is not a variable of the program")
        block = program.blocks[0]
        record.did(None, f"wrote {len(block.ops)} ops and {len(block.variables)} variables")
