"""Displays of compiled models, and of checks against the reference."""

from collections.abc import Mapping

from markupsafe import Markup

from nbpasses.analysis.gaps import gaps_of
from nbpasses.debug.comparison import TOLERANCE, Comparison, differing_text
from nbpasses.render import markup
from nbpasses.render.markup import code, counted, prose, tag
from nbpasses.render.plan import plan_card
from nbpasses.runtime.model import Model


def model_html(model: Model) -> Markup:
    threads = counted(model.threads, "thread")
    if model.is_planned:
        return plan_card("Model", model.plan, model.footprint, threads)
    inputs = ", ".join(f"`{value!r}`" for value in model.graph.inputs)
    waiting = f"It is planned for each shape of {inputs} at first sight: call `run` or `plan_for`."
    gaps, title = gaps_of(model.graph), f"Model {model.graph.name}"
    return markup.card(
        title, [threads, "footprint and arena unknown"], markup.note(prose(waiting)), gaps=gaps
    )


def outputs_verdict(errors: Mapping[str, float], tolerance: float = TOLERANCE) -> Markup:
    """`errors` is by output, as `output_errors` gives them."""
    if wrong := {name: error for name, error in errors.items() if error > tolerance}:
        return tag("b", prose(f"✗ {differing_text(wrong)}"), class_="differs")
    worst = max(errors.values(), default=0)
    if worst > TOLERANCE:
        return tag("span", f"≈ near the reference (error {worst:.2g}, from narrow arithmetic)")
    return tag("span", f"✓ matches the reference (error {worst:.1g})", class_="agrees")


def comparison_html(comparison: Comparison) -> Markup:
    rows = [
        (
            code(name),
            f"{error:.2g}",
            "✓" if error <= comparison.tolerance else "✗",
        )
        for name, error in comparison.errors
    ]
    agreed = f"every pass keeps every output within {comparison.tolerance:g}"
    table = markup.table(["After the pass", ">Largest error of an output", ""], rows, limit=100)
    return markup.card(
        "Against the reference", [prose(str(comparison.divergence or agreed))], table
    )
