"""Paddle Inference's way of sharing variables, to compare with the pool."""

from collections.abc import Iterator, Sequence

import numpy as np

from nbpasses.analysis import Variable


def clusters(variables: Sequence[Variable]) -> Iterator[list[Variable]]:
    """The largest variable left opens a cluster, and takes each later one that meets no member.

    Lifetimes are closed, so an op never writes to a variable that it reads.
    """
    ordered = sorted(variables, key=lambda variable: -variable.nbytes)
    first = np.array([variable.first for variable in ordered], int)
    last = np.array([variable.last for variable in ordered], int)
    free = np.ones(len(ordered), bool)
    earliest_ends, latest_starts = np.argsort(-last).tolist(), np.argsort(first).tolist()
    for index, opener in enumerate(ordered):
        if not free[index]:
            continue
        for extremes in (earliest_ends, latest_starts):
            while not free[extremes[-1]]:
                extremes.pop()
        free[index], members = False, [opener]
        # In a wide graph most openers meet all that is left, which the two extremes tell at once.
        if last[earliest_ends[-1]] < opener.first or first[latest_starts[-1]] > opener.last:
            busy = bytearray(int(last.max()) + 1)
            for other in np.flatnonzero(free & ((last < opener.first) | (first > opener.last))):
                variable = ordered[other]
                start, stop = variable.first, variable.last + 1
                if busy.find(1, start, stop) < 0:
                    busy[start:stop] = b"\1" * (stop - start)
                    free[other] = False
                    members.append(variable)
        yield members
