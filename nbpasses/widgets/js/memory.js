// The arena as address against time.
import { button, h, mark, menu, setMarkup } from "./dom.js";
import { announceHover, followHover } from "./hover.js";
import { pane } from "./pane.js";
import { timeline } from "./timeline.js";

const BESIDE = {
  "": "Map only",
  live: "Show live buffers",
  pool: "Show the reuse pool",
  previous: "Compare with previous",
  pinned: "Compare with pinned",
  plain: "Compare with no passes",
};

// A `<title>` would show late and unstyled, so its text moves to an attribute.
function takeTitles(root) {
  for (const title of root.querySelectorAll("title")) {
    title.parentNode.dataset.tip = title.textContent;
    title.remove();
  }
}

function showTip(tip, event, within) {
  tip.textContent = event.target.closest("[data-tip]")?.dataset.tip ?? "";
  tip.hidden = !tip.textContent;
  const frame = within.getBoundingClientRect();
  const [x, y] = [event.clientX - frame.left, event.clientY - frame.top];
  tip.style.left = `${Math.max(0, x > frame.width / 2 ? x - tip.offsetWidth - 12 : x + 12)}px`;
  tip.style.top = `${Math.max(0, y - tip.offsetHeight - 8)}px`;
}

export default pane("memory", ({ bar, body, act, watchWidth, cleanups }) => {
  const picture = h("div");
  const selected = h("div", { className: "nbp-column" });
  const running = h("div", { className: "nbp-column nbp-now" });
  const tip = h("div", { className: "nbp-tip", hidden: true });
  const map = h("div", { className: "nbp-map" }, picture, selected, running, tip);
  const aside = h("div", { className: "nbp-aside" });
  const facts = h("span", { className: "nbp-soft nbp-facts" });
  const chosen = h("span", { className: "nbp-chosen" });
  const pin = button("Pin", "Keep this plan, to compare others with", () => act("pin"));
  const hint = h("span", { className: "nbp-soft" }, "drag to zoom");
  const unzoom = button("Show all steps", "Undo the zoom", () => act("zoom"));
  const beside = menu("What to show", Object.entries(BESIDE), (what) => act("beside", { what }));
  bar.append(h("h4", {}, "Memory"), facts, chosen, hint, unzoom, pin, beside);
  body.append(map, aside);
  watchWidth(body);

  const bufferAt = (event) => event.target.closest("[data-buffer]")?.dataset;
  const choose = (buffer) => act("buffer", { index: Number(buffer.buffer) });
  const axis = timeline(map, {
    onclick: (event, index) => (bufferAt(event) ? choose(bufferAt(event)) : act("step", { index })),
    onbrush: (start, last) => act("zoom", { start, stop: last + 1 }),
  });
  aside.onclick = (event) => bufferAt(event) && choose(bufferAt(event));
  map.onmousemove = (event) => showTip(tip, event, map);
  map.onmouseover = (event) => announceHover(map, bufferAt(event) ? [bufferAt(event).op] : []);
  map.onmouseleave = () => {
    tip.hidden = true;
    announceHover(map, []);
  };
  const buffers = (test) => [...picture.querySelectorAll(".buffer")].filter((b) => test(b.dataset));
  cleanups.push(
    followHover(map, (names) => mark(map, "nbp-hovered", buffers(({ op }) => names.includes(op)))),
  );

  return (state, art) => {
    if (setMarkup(picture, art || state.obstacle)) takeTitles(picture);
    picture.className = art ? "" : "nbp-empty";
    setMarkup(aside, state.aside ?? "");
    aside.hidden = !state.aside;
    facts.textContent = state.facts ?? "";
    beside.value = state.beside;
    chosen.textContent = chosen.title = state.chosen ?? "";
    beside.hidden = pin.hidden = !art;
    unzoom.hidden = !state.zoomed;
    hint.hidden = state.zoomed || !art || Boolean(state.chosen);
    const among = (indices) => buffers(({ buffer }) => indices?.includes(Number(buffer)));
    mark(map, "nbp-selected", among(state.written));
    mark(map, "nbp-read", among(state.read));
    axis.cover(selected, state.step === state.running ? null : state.step);
    axis.cover(running, state.running);
  };
});
