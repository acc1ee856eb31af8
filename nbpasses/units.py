"""Byte counts, times, shapes and lists as people read and type them."""

import math
import numbers
import re
from collections.abc import Iterable

from nbpasses.errors import InputError

_FACTORS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_FACTORS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}


def format_bytes(count: float) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if abs(count) >= factor:
            return f"{count / factor:.2f} {unit}"
    return f"{count:.0f} B"


def format_bytes_up(count: int) -> str:
    """Rounded up, so that a budget typed from it is large enough."""
    unit = max(factor for factor in (1, 2**10, 2**20, 2**30) if factor <= max(1, count))
    return format_bytes(-(-100 * count // unit) * unit / 100)


def format_seconds(seconds: float) -> str:
    """Three digits, or all those before the point; never an exponent."""
    number, unit = (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms")
    decimals = 0 if number >= 100 else 1 if number >= 10 else 2 if number >= 1 else 3
    return f"{number:,.{decimals}f} {unit}"


def format_names(names: Iterable[object], most: int = 3) -> str:
    """The first few distinct ones, quoted, and a count of the rest."""
    quoted = [f"`{name}`" for name in dict.fromkeys(names)]
    return ", ".join(quoted[:most]) + f" and {len(quoted) - most:,} more" * (len(quoted) > most)


def parse_bytes(size: float | str) -> int:
    """Read `16777216`, `"16MiB"` or `"1.5 GB"`."""
    if (
        isinstance(size, numbers.Real)
        and not isinstance(size, bool)
        and 0 <= float(size) < math.inf
    ):
        return math.floor(size)
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(size).lower())
    if not isinstance(size, str) or match is None or match[2] not in _FACTORS:
        raise InputError(
            f"{size!r} is not a size: give a number of bytes, or text such as '16MiB' "
            "(units: B, kB, MB, GB, KiB, MiB, GiB)"
        )
    return int(float(match[1]) * _FACTORS[match[2]])


def parse_shape(text: str) -> tuple[int | str, ...]:
    """Read `1x3x960x960` or `(1, 3, 960, 960)`. A name, `?` or -1 is an open dimension."""
    inner = text.strip().strip("()[]")
    # Between commas, an `x` is a letter of a name.
    dims = re.sub("," if "," in inner else "[xX×*]", " ", inner).split()
    if not dims or not all(re.fullmatch(r"\d+|-1|\?|[^\W\d][\w.]*", dim) for dim in dims):
        raise InputError(f"{text!r} is not a shape: write it as 1x3x224x224")
    return tuple(int(dim) if re.fullmatch(r"\d+|-1", dim) else dim for dim in dims)
