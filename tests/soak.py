"""`python -m tests.soak FIRST STOP [FAMILY]`: the property tests on numbered cases, at length.

Each case gets one of the checks. It prints those that fail, and exits with their number.
"""

# ruff: noqa: T201
import sys

from tests.support.cases import any_case, check_bands, check_execution, check_rewrites
from tests.support.open_sizes import check_open_sizes

CHECKS = (check_execution, check_bands, check_execution, check_rewrites, check_open_sizes)


def soak(numbers, family=None):
    failed = 0
    for number in numbers:
        case, check = any_case(number), CHECKS[number % len(CHECKS)]
        case = case._replace(family=family or case.family)
        try:
            check(case)
        except Exception as error:
            failed += 1
            print(number, check.__name__, case.family, case.patch, repr(error)[:200], flush=True)
    print(f"{len(numbers) - failed} passed, {failed} failed")
    return failed


if __name__ == "__main__":
    sys.exit(min(100, soak(range(*map(int, sys.argv[1:3])), *sys.argv[3:])))
