// The headline figures, the input shapes and the budgets.
import { button, h, setMarkup } from "./dom.js";
import { exporter } from "./exporter.js";
import { textField } from "./field.js";
import { pane } from "./pane.js";

function figure({ name, value, remark }) {
  return h(
    "div",
    { className: `nbp-figure nbp-figure-${name}` },
    h("span", { className: "nbp-soft" }, name),
    h("div", {}, h("b", {}, value), h("span", { className: "nbp-soft" }, remark)),
  );
}

function labelled(text, { input }) {
  input.ariaLabel = text;
  return h("label", {}, h("span", { className: "nbp-soft" }, text), input);
}

export default pane("summary", ({ body, act }) => {
  const figures = h("div", { className: "nbp-figures" });
  const form = h("div", { className: "nbp-fields" });
  const cautions = h("div", { className: "nbp-cautions" });
  const budgetField = (title) => textField({ size: 8, placeholder: "none", title }, submit);
  const budget = budgetField("The largest arena, such as 16MiB");
  const total = budgetField("The largest footprint, weights included, such as 128MiB");
  const budgetLabel = labelled("budget", budget);
  const shapes = new Map();
  const report = button("Report", "Write what is shown to a new HTML file", () => act("report"));
  const exporting = exporter(act);
  form.append(budgetLabel, labelled("total budget", total), report, exporting.toggle);
  body.append(figures, form, exporting.form, cautions);

  // Inputs may share a dimension, and a shape may need a budget, so all edits are sent together.
  function submit() {
    const edited = [...shapes].filter(([, field]) => field.needsSending());
    const answer = act("settings", {
      shapes: Object.fromEntries(edited.map(([name, { input }]) => [name, input.value])),
      budget: budget.needsSending() ? budget.input.value : null,
      total_budget: total.needsSending() ? total.input.value : null,
    });
    for (const field of [...shapes.values(), budget, total]) {
      if (field.needsSending()) field.follow(answer);
    }
  }

  // A field is made once, so that it keeps the focus and its text.
  function showShapes(inputs) {
    for (const [name, { input }] of shapes) {
      if (inputs.some((shown) => shown.name === name)) continue;
      input.parentNode.remove();
      shapes.delete(name);
    }
    for (const { name, label, shape, example } of inputs) {
      if (!shapes.has(name)) {
        const size = Math.max(shape.length, example.length, 8) + 2;
        const hints = { placeholder: example, title: `Such as ${example}` };
        shapes.set(name, textField({ name, size, ...hints }, submit));
        budgetLabel.before(labelled(label, shapes.get(name)));
      }
      shapes.get(name).input.previousSibling.textContent = label;
      shapes.get(name).show(shape);
    }
  }

  return (state) => {
    figures.replaceChildren(h("h4", {}, state.title), ...state.figures.map(figure));
    setMarkup(cautions, state.cautions);
    showShapes(state.inputs);
    budget.show(state.budget);
    total.show(state.total_budget);
    exporting.show(state.export);
  };
});
