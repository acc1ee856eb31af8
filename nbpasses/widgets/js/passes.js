// The list of passes.
import { button, h, menu } from "./dom.js";
import { pane } from "./pane.js";

const IDLE_MS = 700;

function optionField(row, option, act) {
  const send = (text) => act("option", { name: row.name, option: option.name, text });
  const control = option.choices.length
    ? menu(option.name, Object.fromEntries(option.choices.map((text) => [text, text])), send)
    : h("input", { type: "text", spellcheck: false, onchange: () => send(control.value) });
  control.value = option.text;
  return h("label", {}, option.name, control);
}

function settings(row, position, act) {
  const move = (by) => () => act("move", { name: row.name, position: position + by });
  return h(
    "div",
    { className: "nbp-options" },
    ...row.options.map((option) => optionField(row, option, act)),
    h("div", {}, button("↑ Earlier", "Run it earlier", move(-1)), button("↓ Later", "Run it later", move(1))),
  );
}

function passRow(row, position, shown, act) {
  const tick = h("input", { type: "checkbox", ariaLabel: row.name });
  tick.onchange = async () => {
    tick.pending = true; // Until the answer comes, older states must not undo the click.
    if (!(await act("toggle", { name: row.name, enabled: tick.checked }))) tick.checked ^= true;
    tick.pending = false;
  };
  const name = button(row.name.replace(/_pass$/, ""), "", () =>
    act("show", { name: shown ? "" : row.name }),
  );
  const element = h(
    "div",
    { className: "nbp-pass", draggable: true },
    tick,
    name,
    h("span"),
    h("span"),
  );
  element.dataset.name = row.name;
  element.classList.toggle("nbp-idle", row.idle);
  element.classList.toggle("nbp-own", row.own);
  element.classList.toggle("nbp-shown", shown);
  element.ondragstart = (event) => event.dataTransfer.setData("text/x-nbpasses", row.name);
  element.ondragover = (event) => event.preventDefault();
  element.ondrop = (event) => {
    const dragged = event.dataTransfer.getData("text/x-nbpasses");
    if (dragged) act("move", { name: dragged, position });
  };
  return shown ? [element, settings(row, position, act)] : [element];
}

export default pane("passes", ({ bar, body, act, onceSized, cleanups }) => {
  const list = h("div");
  const code = h("textarea", { readOnly: true, hidden: true, wrap: "off", ariaLabel: "Code" });
  const head = ["", "", "ops", "arena"].map((text) => h("span", {}, text));
  const title = "What each pass changes, given the passes above it";
  body.append(code, h("div", { className: "nbp-pass nbp-head", title }, ...head), list);
  body.onpointerenter = () => act("look");
  // The passes that matter most to memory come last, but a user's own come first.
  onceSized(() => list.querySelector(".nbp-own") || body.scrollTo(0, body.scrollHeight));

  function toggleCode() {
    code.hidden = !code.hidden;
    if (code.hidden) return;
    body.scrollTop = 0;
    code.select();
    navigator.clipboard?.writeText(code.value).catch(() => {}); // If refused, it is still selected.
  }
  bar.append(
    h("h4", {}, "Passes"),
    button("Default", "Turn on just the default passes", () => act("preset", { defaults: true })),
    button("None", "Turn every pass off", () => act("preset", { defaults: false })),
    button("Copy code", "Show and copy these settings as Python", toggleCode),
  );

  // Each measurement is its own message, so a click waits for one of them at most.
  let timer;
  let measuring = false;
  let measured = true;
  async function measure() {
    measuring = true;
    const succeeded = await act("measure");
    measuring = false;
    if (succeeded) schedule(0);
  }
  function schedule(delay) {
    clearTimeout(timer);
    if (!measured && !measuring) timer = setTimeout(measure, delay);
  }
  cleanups.push(() => {
    measured = true;
    clearTimeout(timer);
  });

  let shownRows = "";
  return (state) => {
    code.value = state.code;
    measured = state.measured;
    schedule(IDLE_MS);
    // Rows are rebuilt only if more than their figures changed, so that a click or a drag goes on.
    const rows = JSON.stringify([state.shown, state.rows.map((r) => [r.name, r.idle, r.options])]);
    if (rows !== shownRows) {
      shownRows = rows;
      const built = state.rows.map((row, at) => passRow(row, at, row.name === state.shown, act));
      list.replaceChildren(...built.flat());
      const bottom = list.querySelector(".nbp-options")?.getBoundingClientRect().bottom ?? 0;
      body.scrollBy(0, Math.max(0, bottom - body.getBoundingClientRect().bottom));
    }
    list.querySelectorAll(".nbp-pass").forEach((element, at) => fill(element, state.rows[at]));
  };
});

function fill(element, row) {
  const [tick, name, ops, bytes] = element.children;
  if (!tick.pending) tick.checked = row.enabled;
  element.title = name.title = row.tip;
  ops.textContent = row.ops;
  bytes.textContent = row.bytes;
  bytes.className = { "+": "nbp-more", "−": "nbp-less" }[row.bytes[0]] ?? "";
}
