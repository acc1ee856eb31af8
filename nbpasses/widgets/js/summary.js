// The headline figures, the input shapes and the budget.
import { h } from "./dom.js";
import { pane } from "./pane.js";

function figure({ name, value, remark }) {
  return h(
    "div",
    { className: `nbp-figure nbp-figure-${name}` },
    h("span", { className: "nbp-soft" }, name),
    h("div", {}, h("b", {}, value), h("span", { className: "nbp-soft" }, remark)),
  );
}

function field(name, properties) {
  const size = Math.max(9, properties.value.length + 1);
  const input = h("input", { type: "text", spellcheck: false, size, ...properties });
  return h("label", {}, h("span", { className: "nbp-soft" }, name), input);
}

export default pane("summary", ({ body, act }) => {
  const figures = h("div", { className: "nbp-figures" });
  const fields = h("div", { className: "nbp-fields" });
  body.append(figures, fields);
  let shownFields = "";

  // Inputs often share a dimension, so all the shapes are sent together.
  function sendShapes() {
    const inputs = [...fields.querySelectorAll("input[name]")];
    act("shapes", { shapes: Object.fromEntries(inputs.map(({ name, value }) => [name, value])) });
  }

  return (state) => {
    figures.replaceChildren(h("h4", {}, state.title), ...state.figures.map(figure));
    // What was typed and refused stays, so that it can be corrected.
    const wanted = JSON.stringify([state.inputs, state.budget]);
    if (wanted === shownFields) return;
    shownFields = wanted;
    fields.replaceChildren(
      ...state.inputs.map(({ name, label, shape }) =>
        field(label, { name, value: shape, title: "Such as 1x3x224x224", onchange: sendShapes }),
      ),
      field("budget", {
        value: state.budget,
        placeholder: "none",
        title: "The largest arena, such as 16MiB",
        onchange: (event) => act("budget", { text: event.target.value }),
      }),
    );
  };
});
