// The drawing of the graph.
import { button, h, mark, menu, setMarkup } from "./dom.js";
import { announceHover, followHover } from "./hover.js";
import { pane } from "./pane.js";
import { viewport } from "./viewport.js";

const READABLE_SCALE = 0.68;
const STAGES = { after: "optimised", before: "original" };
const COLOURS = { op: "by op", storage: "by storage", bytes: "by bytes", time: "by time" };

export default pane("graph", ({ bar, body, act, onceSized, cleanups }) => {
  const canvas = h("div", { className: "nbp-canvas" });
  const legend = h("div", { className: "nbp-legend" });
  const find = (key) => canvas.querySelector(`[data-key="${CSS.escape(key)}"]:not(.stub)`);
  let shown = {};
  let anchor = null; // The block that was clicked keeps its place while it opens or closes.

  const view = viewport(canvas, (event) => {
    const target = event.target.closest("[data-key]");
    if (!target) return;
    anchor = { key: target.dataset.key, place: find(target.dataset.key).getBoundingClientRect() };
    act("click", { key: target.dataset.key }).then(() => (anchor = null));
  });
  const search = h("input", { type: "search", placeholder: "Search", ariaLabel: "Search" });
  search.addEventListener("keydown", ({ key }) => {
    if (key === "Enter") act("search", { text: search.value });
  });
  search.oninput = () => search.value || act("search", { text: "" });
  const found = h("span", { className: "nbp-soft" });
  const stage = menu("Which graph", Object.entries(STAGES), (which) =>
    act("original", { original: which === "before" }),
  );
  const colour = menu("Colour", Object.entries(COLOURS), (name) => act("colour", { colour: name }));
  const diff = button("", "Back to the whole graph", () => act("leave_diff"));
  diff.className = "nbp-chip";
  const expand = (everything) => act("expand", { everything }).then(() => view.fit(READABLE_SCALE));
  const blocks = h(
    "span",
    {},
    button("Open all", "Open every block", () => expand(true)),
    button("Close all", "Close every block", () => expand(false)),
  );
  const tools = h(
    "div",
    { className: "nbp-tools" },
    blocks,
    button("−", "Zoom out (Ctrl and the wheel)", () => view.zoom(0.8)),
    button("+", "Zoom in (Ctrl and the wheel)", () => view.zoom(1.25)),
    button("Fit", "Show all of it", () => view.fit()),
  );
  bar.append(h("h4", {}, "Graph"), found, search, stage, colour, diff);
  body.append(canvas, h("div", { className: "nbp-foot" }, legend, tools));

  canvas.onpointerover = (event) => {
    const key = event.target.closest(".box")?.dataset.key;
    announceHover(canvas, shown.names?.[key] ?? []);
  };
  canvas.onpointerleave = () => announceHover(canvas, []);
  cleanups.push(
    followHover(canvas, ([name]) => {
      const keys = Object.keys(shown.names ?? {}).filter((key) => shown.names[key].includes(name));
      mark(canvas, "nbp-hovered", keys.map(find));
    }),
  );

  onceSized(() => view.fit(READABLE_SCALE));

  function redraw(state, art) {
    const scroll = [canvas.scrollLeft, canvas.scrollTop];
    if (!setMarkup(canvas, art)) return false;
    view.apply();
    canvas.scrollTo(...scroll);
    if (state.diff !== shown.diff || state.original !== shown.original) view.fit(READABLE_SCALE);
    const place = anchor && find(anchor.key)?.getBoundingClientRect();
    if (place) {
      const drift = (place.left + place.right - anchor.place.left - anchor.place.right) / 2;
      canvas.scrollBy(drift, place.top - anchor.place.top);
    }
    return !place;
  }

  return (state, art) => {
    const moved = redraw(state, art) || state.selected !== shown.selected;
    const subject = find(state.selected || state.focus);
    if (moved && subject) view.bringIntoView(subject);
    mark(canvas, "nbp-selected", [find(state.selected)]);
    mark(canvas, "nbp-running", [find(state.running)]);
    setMarkup(legend, state.legend);
    found.textContent = state.found;
    stage.value = state.original ? "before" : "after";
    colour.value = state.colour;
    diff.textContent = `× ${state.diff}`;
    diff.hidden = !state.diff;
    stage.hidden = colour.hidden = Boolean(state.diff);
    blocks.hidden = !state.blocks;
    shown = state;
  };
});
