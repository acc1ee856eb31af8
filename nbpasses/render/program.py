"""The display of a Paddle program."""

from collections import Counter
from collections.abc import Mapping

from markupsafe import Markup

from nbpasses.formats import Program
from nbpasses.formats.paddle.blocks import Block
from nbpasses.render import markup
from nbpasses.render.markup import code, counted, tag
from nbpasses.units import format_bytes

_BLOCK_LIMIT = 8
_ROWS = 25


def program_html(program: Program) -> Markup:
    blocks = program.blocks
    facts = [
        counted(len(blocks), "block"),
        counted(sum(len(block.ops) for block in blocks), "op"),
        counted(sum(len(block.variables) for block in blocks), "variable"),
        f"{format_bytes(sum(weight.nbytes for weight in program.weights.values()))} of weights",
        "" if all(w.available for w in program.weights.values()) else "their file is missing",
    ]
    parts = [_block(index, block) for index, block in enumerate(blocks[:_BLOCK_LIMIT])]
    if len(blocks) > _BLOCK_LIMIT:
        parts.append(markup.note(f"… and {counted(len(blocks) - _BLOCK_LIMIT, 'more block')}"))
    return markup.card(f"Program {program.name}", facts, parts)


def _slots(slots: Mapping[str, list[str]]) -> list[Markup]:
    filled = [(slot, names) for slot, names in slots.items() if names]
    return [
        tag("div", tag("span", markup.clip(slot, 20), style=markup.MUTED), " ", code(", ".join(n)))
        for slot, n in filled[:6]
    ]


def _block(index: int, block: Block) -> Markup:
    ops = [
        (position, code(op.type), _slots(op.inputs), _slots(op.outputs))
        for position, op in enumerate(block.ops[:_ROWS])
    ]
    writes = Counter(name for op in block.ops for name in op.writes)
    # Temporaries first: they are what passes rename.
    declared = sorted(block.variables.values(), key=lambda variable: variable.persistable)
    variables = [(code(str(each), 100), writes[each.name] or "") for each in declared[:_ROWS]]
    title = f"Block {index}" + (f", in block {block.parent}" if index else "")
    table = markup.table([">", "Op", "Inputs", "Outputs"], ops, total=len(block.ops))
    listed = markup.table(["Variable", ">Writes"], variables, total=len(declared))
    folded = markup.folded(counted(len(declared), "variable"), listed)
    return markup.join([markup.heading(title), markup.scrolled(table, 400), folded])
