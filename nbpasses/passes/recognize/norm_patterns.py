"""What layer norm and RMS norm have in common: division by a root mean square."""

from nbpasses.ir import Value
from nbpasses.passes.recognize.polynomials import coefficients
from nbpasses.rewrite import GraphPatternDetector, Match

_DIVISIONS = (
    "y = divide({0}, sqrt(padded))",
    "y = multiply({0}, reciprocal(sqrt(padded)))",
    "y = multiply({0}, divide(1, sqrt(padded)))",
    "y = multiply({0}, pow(padded, -0.5))",
)


def norm_detectors(name: str, moments: str, dividend: str) -> list[GraphPatternDetector]:
    """`moments`, then each way to divide the role `dividend` by the root of `padded`."""
    return [
        GraphPatternDetector(
            moments + division.format(dividend),
            name=name,
            where={"x": lambda x: x.dtype.kind == "f"},
        )
        for division in _DIVISIONS
    ]


def epsilon_of(match: Match, dividend: Value, mean_square: Value) -> float | None:
    """The number that `padded` adds to the dividend's mean square, if that is what it is."""
    padded = coefficients(match.padded, mean_square)
    if coefficients(match.squared, dividend) != [0, 0, 1] or not padded or padded[1:] != [1]:
        return None
    return padded[0]
