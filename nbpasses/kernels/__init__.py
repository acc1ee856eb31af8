"""Each kind of kernel: the ops that it takes, its cost, its launches and its code."""

import importlib
import pkgutil

from nbpasses.kernels import kinds

# Importing a kind registers its rules, with the `lowering` package that must be there first.
for _module in (
    "lowering",
    *(f"kinds.{each.name}" for each in pkgutil.iter_modules(kinds.__path__)),
):
    importlib.import_module(f"{__name__}.{_module}")
