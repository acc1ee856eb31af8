"""Turn whatever a pass raises into an error that names the pass, its line and the op."""

import linecache
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from nbpasses.errors import Error, GraphError, PassError
from nbpasses.ir import Node
from nbpasses.rewrite.base import Pass
from nbpasses.rewrite.detector import Match


@contextmanager
def blamed_on(each: Pass, stage: str = "failed") -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        # A built-in pass's own refusals, such as a budget that cannot be met, keep their class.
        refusal = each.built_in and isinstance(error, Error) and not isinstance(error, GraphError)
        place = _place(each, error)
        if refusal or (isinstance(error, PassError) and not place):
            raise
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise PassError(f"`{each.name}` {stage}: {cause}{place}") from error


def _place(each: Pass, error: BaseException) -> str:
    """The last line that ran in the module of a user's pass, and the op that it had in hand."""
    module = type(each).__module__
    if module.startswith("nbpasses."):
        return ""
    calls = list(traceback.walk_tb(error.__traceback__))
    in_module = [
        (frame, line) for frame, line in calls if frame.f_globals.get("__name__") == module
    ]
    if not in_module:
        return ""
    frame, line = in_module[-1]
    source = linecache.getline(frame.f_code.co_filename, line).strip()
    place = f"\n  at line {line}, in `{frame.f_code.co_name}`" + f": {source}" * bool(source)
    ops = (op for frame, _ in reversed(in_module) for op in _ops_in(frame))
    return place + next(ops, "")


def _ops_in(frame: FrameType) -> Iterator[str]:
    """Parameters come first, so a node pass's own node does."""
    for name, held in frame.f_locals.items():
        if isinstance(held, Node):
            yield f"\n  where `{name}` is the op `{held.name}` ({held.op})"
        elif isinstance(held, Match):
            yield f"\n  where `{name}` is the match at `{held.root.name}` ({held.root.op})"
