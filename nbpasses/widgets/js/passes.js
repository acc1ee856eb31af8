// The list of passes, by family.
import { button, h, setChildren } from "./dom.js";
import { measurer } from "./measurer.js";
import { pane } from "./pane.js";
import { passRow } from "./passrow.js";

// A pass that was moved out of its family's place starts a run of its own.
function familyRuns(rows) {
  const runs = [];
  for (const row of rows) {
    if (runs.at(-1)?.[0].family === row.family) runs.at(-1).push(row);
    else runs.push([row]);
  }
  return runs;
}

function codeBox() {
  const text = h("textarea", { readOnly: true, wrap: "off", ariaLabel: "Code" });
  const close = button("×", "Hide the code", () => (element.hidden = true));
  const element = h("div", { className: "nbp-code", hidden: true }, text, close);
  function copy() {
    element.hidden = false;
    text.select();
    navigator.clipboard?.writeText(text.value).catch(() => {}); // If refused, it is still selected.
  }
  return { element, text, copy };
}

export default pane("passes", ({ bar, body, act, onceSized, cleanups }) => {
  const list = h("div");
  const code = codeBox();
  const head = ["", "If unticked:", "time", "arena", "footprint"].map((text) => h("span", {}, text));
  const title = "How the estimated time, the arena and the footprint would change without that one pass";
  body.append(h("div", { className: "nbp-pass nbp-head", title }, ...head), list);
  body.before(code.element);

  const rows = new Map();
  const headers = new Map();
  const unfolded = new Set();
  // While the list is in use, a row that falls idle stays in sight, so that the rest do not shift.
  const inSight = new Set();
  let shown = null;

  bar.append(
    h("h4", {}, "Passes"),
    button("Default", "The default passes, order and options", () => act("preset", { defaults: true })),
    button("None", "Turn every pass off", () => act("preset", { defaults: false })),
    button("Copy code", "Show and copy these settings as Python", code.copy),
  );

  function header([{ name, family }], idle) {
    if (!headers.has(name)) {
      const fold = button("", "Passes that have nothing to do here", () => {
        unfolded.delete(family) || unfolded.add(family);
        draw();
      });
      headers.set(name, h("div", { className: "nbp-family" }, h("b", {}, family), fold));
    }
    const fold = headers.get(name).lastChild;
    fold.hidden = !idle;
    fold.ariaExpanded = String(unfolded.has(family));
    fold.textContent = `${unfolded.has(family) ? "▾" : "▸"} ${idle} idle`;
    return headers.get(name);
  }

  function draw() {
    const elements = familyRuns(shown.rows).flatMap((run) => [
      header(run, run.filter(({ name }) => !inSight.has(name) && isIdle(name)).length),
      ...run.map(drawRow),
    ]);
    setChildren(list, elements);
  }
  const isIdle = (name) => shown.rows.find((row) => row.name === name).idle && name !== shown.shown;

  function drawRow(row) {
    if (!rows.has(row.name)) rows.set(row.name, passRow(row.name, act, neighbour));
    if (!isIdle(row.name)) inSight.add(row.name);
    const { element, fill } = rows.get(row.name);
    element.hidden = !inSight.has(row.name) && !unfolded.has(row.family);
    fill(row, shown.rows.indexOf(row), row.name === shown.shown);
    return element;
  }

  // The position of the next row in sight, above or below.
  function neighbour(position, direction) {
    let at = position + direction;
    while (shown.rows[at] && rows.get(shown.rows[at].name).element.hidden) at += direction;
    return at;
  }

  function reveal(element) {
    const [inner, outer] = [element.getBoundingClientRect(), body.getBoundingClientRect()];
    body.scrollBy(0, Math.max(0, inner.bottom - outer.bottom));
  }
  // The passes that matter most to memory come last, but a user's own come first.
  onceSized(() => list.querySelector(".nbp-own") || body.scrollTo(0, body.scrollHeight));
  const followMeasuring = measurer(act, cleanups);

  return (state) => {
    const isNew = state.rows.some((row) => row.own && !rows.has(row.name));
    const opened = state.shown && state.shown !== shown?.shown;
    // The row in use keeps its place on the screen, whatever appears above it.
    const anchor = list.querySelector(".nbp-entry:hover, .nbp-entry:focus-within");
    const top = anchor?.getBoundingClientRect().top;
    const atEnd = body.scrollTop > 0 && body.scrollHeight - body.scrollTop < body.clientHeight + 2;
    if (!anchor) inSight.clear();
    shown = state;
    draw();
    if (isNew) body.scrollTop = 0;
    else if (anchor) body.scrollBy(0, anchor.getBoundingClientRect().top - top);
    else if (atEnd) body.scrollTop = body.scrollHeight;
    if (opened) reveal(rows.get(state.shown).element);
    if (code.text.value !== state.code) code.text.value = state.code;
    followMeasuring(state.measured);
  };
});
