"""Where open sizes cannot be planned for, the sizes at hand get a plan of their own."""

from collections.abc import Callable
from typing import TypeVar

from nbpasses.errors import BudgetError
from nbpasses.ops.opening import Opened

Made = TypeVar("Made")


def open_or_fixed(opened: Opened, make: Callable[[Opened], Made]) -> tuple[Made, str]:
    """What `make` gives, and why that serves fewer sizes than were opened; "" if nothing says so.

    A user's pass or op may need plain numbers, and fail in any way without them. An error that has
    another cause is raised again by the second try.
    """
    try:
        made = make(opened)
    except BudgetError:
        raise
    except Exception as error:
        cause = why_failed(error)
    else:
        return made, why_pinned(opened)
    return make(opened.closed()), cause


def why_failed(error: Exception) -> str:
    summary = str(error).partition("\n")[0]
    return f"planning with open sizes failed ({type(error).__name__}: {summary})"


def why_pinned(opened: Opened) -> str:
    return next((f"a step needs {size} as a number" for size in opened.trace.pinned), "")
