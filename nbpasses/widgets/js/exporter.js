// The form that exports the current settings as a library.
import { button, h, menu, menuOptions } from "./dom.js";

export function exporter(act) {
  const folder = h("input", { type: "text", size: 24, spellcheck: false, ariaLabel: "folder" });
  const target = menu("target", [], () => {});
  const replace = h("input", { type: "checkbox" });
  const smaller = h("input", { type: "checkbox" });
  const title = "The shapes become limits; the arena may be larger than the one shown";
  const smallerLabel = h("label", { title }, smaller, "smaller sizes too");
  async function write() {
    const ticks = { replace: replace.checked, smaller: smaller.checked };
    const choices = { folder: folder.value, target: target.value, ...ticks };
    start.disabled = true;
    if (await act("export", choices)) replace.checked = false; // Each replacement is asked for.
    start.disabled = false;
  }
  const start = button("Write", "Write a shared library, its weights, a header and an example", write);
  folder.addEventListener("keydown", ({ key }) => key === "Enter" && start.click());
  const soft = (text) => h("span", { className: "nbp-soft" }, text);
  const form = h(
    "div",
    { className: "nbp-export", hidden: true },
    h("label", {}, soft("Export to the folder"), folder),
    h("label", {}, soft("for"), target),
    smallerLabel,
    h("label", {}, replace, "replace an earlier export"),
    start,
  );
  const toggle = button("Export", "Export these settings as a library that needs no Python", () => {
    form.hidden = !form.hidden;
    toggle.ariaExpanded = String(!form.hidden);
    if (!form.hidden) folder.focus();
  });

  function show({ example, targets, is_open, has_cache }) {
    folder.placeholder = example;
    smallerLabel.hidden = !is_open;
    if (target.length) return;
    target.append(...menuOptions(targets));
    smaller.checked = has_cache; // A cache of one fixed length could not grow.
  }
  return { toggle, form, show };
}
