"""The axes that charts share."""

import math
from dataclasses import dataclass

from markupsafe import Markup

from nbpasses.render.svg import label, line


@dataclass(frozen=True)
class Scale:
    """From the numbers `low` to `high` onto the pixels `start` to `stop`."""

    low: float
    high: float
    start: float
    stop: float

    def __call__(self, number: float) -> float:
        share = (number - self.low) / (self.high - self.low or 1)
        return self.start + min(1, max(0, share)) * (self.stop - self.start)

    def ticks(self, spacing: float, unit: float = 1, least: float = 0) -> list[float]:
        """Round multiples of `unit`, `spacing` pixels or more apart."""
        rough = (self.high - self.low or 1) / unit * spacing / abs(self.stop - self.start)
        power = 10 ** math.floor(math.log10(rough))
        step = max(least, unit * next(power * m for m in (1, 2, 5, 10) if power * m >= rough))
        return [n * step for n in range(math.ceil(self.low / step), int(self.high / step) + 1)]

    def byte_ticks(self, spacing: float) -> list[tuple[float, str]]:
        units = ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"))
        unit, name = next((pair for pair in units if self.high >= pair[0]), (1, "B"))
        return [(at, f"{at / unit:g} {name}" if at else "0") for at in self.ticks(spacing, unit, 1)]


def rules(ticks: list[tuple[float, str]], x: Scale, y: Scale) -> list[Markup]:
    """Horizontal grid lines, labelled on the left."""
    parts = []
    for number, text in ticks:
        parts.append(line(x.start, y(number), x.stop, y(number), "grid"))
        parts.append(label(text, x.start - 6, y(number) + 3.5, "small end"))
    return parts


def marks(ticks: list[tuple[float, str]], x: Scale, y: Scale) -> list[Markup]:
    """Labels under the horizontal axis."""
    return [label(text, x(number), y.start + 14, "small middle") for number, text in ticks]
