"""Each kind of kernel: the ops that it takes, its cost, its launches and its code."""

import importlib
import pkgutil

# Importing a kind registers its rules. `lowering` comes first, as it and the kinds need each other.
importlib.import_module(f"{__name__}.lowering")
_kinds = importlib.import_module(f"{__name__}.kinds")
for _module in pkgutil.iter_modules(_kinds.__path__, f"{_kinds.__name__}."):
    importlib.import_module(_module.name)
