// One pass in the list, and its settings. It is made once, so that it keeps the focus.
import { button, h, menu } from "./dom.js";
import { textField } from "./field.js";

const DRAGGED = "text/x-nbpasses";

function optionControl(pass, { name, choices }, act) {
  const send = (text) => act("option", { name: pass, option: name, text });
  if (choices.length) {
    const input = menu(name, choices.map((text) => [text, text]), send);
    return { input, show: (text) => (input.value = text) };
  }
  const field = textField({ ariaLabel: name }, () => field.follow(send(field.input.value)));
  return field;
}

// `neighbour(position, direction)` is where a move up or down leads.
export function passRow(name, act, neighbour) {
  let now = {};
  let ticking = 0; // Until the answers come, older states must not undo a click.
  const tick = h("input", { type: "checkbox", ariaLabel: name });
  tick.onchange = async () => {
    ticking += 1;
    await act("toggle", { name, enabled: tick.checked });
    ticking -= 1;
    if (!ticking) tick.checked = now.row.enabled;
  };
  const title = button(name.replace(/_pass$/, ""), "", () =>
    act("show", { name: now.isShown ? "" : name }),
  );
  const time = h("span", { className: "nbp-soft" });
  const sizes = { arena: h("span"), footprint: h("span") };
  const cells = [tick, title, time, sizes.arena, sizes.footprint];
  const line = h("div", { className: "nbp-pass", draggable: true }, ...cells);
  line.dataset.name = name;
  line.ondragstart = (event) => event.dataTransfer.setData(DRAGGED, name);
  line.ondragover = (event) => event.preventDefault();
  line.ondrop = (event) => {
    const dragged = event.dataTransfer.getData(DRAGGED);
    if (dragged) act("move", { name: dragged, position: now.position });
  };

  const move = (by) => () => act("move", { name, position: neighbour(now.position, by) });
  // They keep to the right, where a second click on a name cannot land.
  const moves = h("div", {}, button("↑", "Run it earlier", move(-1)), button("↓", "Run it later", move(1)));
  const settings = h("div", { className: "nbp-options" });
  let controls = [];
  let layout = "";

  function showOptions(options) {
    const wanted = JSON.stringify(options.map((option) => [option.name, option.choices]));
    if (wanted !== layout) {
      layout = wanted;
      controls = options.map((option) => optionControl(name, option, act));
      const labels = options.map((option, at) => h("label", {}, option.name, controls[at].input));
      settings.replaceChildren(...labels, moves);
    }
    options.forEach((option, at) => controls[at].show(option.text));
  }

  function fill(row, position, isShown) {
    now = { row, position, isShown };
    if (!ticking) tick.checked = row.enabled;
    line.title = title.title = row.tip;
    line.classList.toggle("nbp-idle", row.idle);
    line.classList.toggle("nbp-own", row.own);
    line.classList.toggle("nbp-shown", isShown);
    time.textContent = row.time;
    for (const [key, cell] of Object.entries(sizes)) {
      cell.textContent = row[key];
      cell.className = /^(\+|needed)/.test(row[key]) ? "nbp-worth" : "nbp-soft";
    }
    settings.hidden = !isShown;
    if (isShown) showOptions(row.options);
  }

  return { element: h("div", { className: "nbp-entry" }, line, settings), fill };
}
