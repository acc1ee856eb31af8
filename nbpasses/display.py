"""The one lazy bridge from the lower layers to `render`."""

from typing import Any


class Displayed:
    """Gives a class its notebook display. Its own `__repr__` is the text form."""

    __slots__ = ()

    def _repr_html_(self) -> Any:
        from nbpasses.render import to_html

        return to_html(self)
