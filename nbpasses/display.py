"""The one lazy bridge from the lower layers to what displays them."""

from typing import Any


def with_gaps(text: str, graph: Any) -> str:
    """A graph's own text, and what is not known of it."""
    from nbpasses.analysis.gaps import gaps_of

    return gaps_of(graph).noted(text)


class Displayed:
    """Gives a class its notebook display. Its own `__repr__` is the text form."""

    __slots__ = ()

    def _repr_html_(self) -> Any:
        from nbpasses.render import to_html

        return to_html(self)
