"""Copies from one strided view to another. Any rule may add them, by `Lowering.copy`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nbpasses.kernels.common.aligned import Aligned
from nbpasses.kernels.launch import Call
from nbpasses.plan.kind import Layouts
from nbpasses.plan.steps import Kernel, Step

if TYPE_CHECKING:
    from nbpasses.program.binder import Binder


class Copy(Aligned):
    name = Kernel.COPY

    def flops(self, step: Step) -> int:
        return 0

    def layouts(self, step: Step) -> Layouts:
        return ()  # It takes any.

    def launches(self, binder: Binder, step: Step) -> Iterable[Call]:
        from nbpasses.kernels.kinds.copy.launch import launch

        return launch(binder, step)
