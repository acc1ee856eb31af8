"""Displays of compiled models, and of checks against the reference."""

from markupsafe import Markup

from nbpasses.render import markup
from nbpasses.render.markup import code, counted, prose
from nbpasses.render.plan import plan_html
from nbpasses.runtime.comparison import Comparison
from nbpasses.runtime.model import Model


def model_html(model: Model) -> Markup:
    threads = counted(model.threads, "thread")
    if model.is_planned:
        return plan_html(model.plan, "Model", threads)
    inputs = ", ".join(f"`{value!r}`" for value in model.graph.inputs)
    waiting = f"It is planned for each shape of {inputs} at first sight: call `run` or `plan_for`."
    return markup.card(f"Model {model.graph.name}", [threads], markup.note(prose(waiting)))


def comparison_html(comparison: Comparison) -> Markup:
    rows = [
        (
            code(name),
            f"{error:.1e}" if error else "0",
            "✓" if error <= comparison.tolerance else "✗",
        )
        for name, error in comparison.errors
    ]
    agreed = f"every pass keeps every output within {comparison.tolerance:g}"
    table = markup.table(["After the pass", ">Error", ""], rows, limit=100)
    return markup.card(
        "Against the reference", [prose(str(comparison.divergence or agreed))], table
    )
