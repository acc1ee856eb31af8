// The frame of a pane: its toolbar, its actions, its progress and its errors.
import { button, h } from "./dom.js";

export const ACTED = "nbpasses-acted";
const QUIET_MS = 150;
const NOTICES = { error: "alert", printed: "log" };

// `build` fills the toolbar and the body, and returns a function that shows the state.
export function pane(name, build) {
  function render({ model, el }) {
    const bar = h("div", { className: "nbp-bar" });
    const body = h("div", { className: "nbp-body" });
    const progress = h("div", { className: "nbp-progress", role: "status" });
    const notices = Object.entries(NOTICES).map(([trait, role]) => {
      const text = h("span");
      const dismiss = button("×", "Dismiss", () => act("dismiss"));
      const element = h("div", { className: `nbp-notice nbp-${trait}`, role }, text, dismiss);
      return { trait, text, element };
    });
    const hiding = h("style");
    el.classList.add("nbp-pane", `nbp-${name}`, "tex2jax_ignore", "mathjax_ignore");
    el.dataset.lmSuppressShortcuts = "true";
    el.append(hiding, bar, ...notices.map(({ element }) => element), body, progress);

    const waiting = new Map();
    const cleanups = [];
    // Resolves, once the kernel has done the action, to whether it went well. Every view of the
    // pane hears the answer, so it bears a ticket.
    function act(action, details = {}) {
      const ticket = Math.random().toString(36);
      if (action !== "measure") document.dispatchEvent(new Event(ACTED));
      model.send({ action, ticket, ...details });
      return new Promise((resolve) => waiting.set(ticket, resolve));
    }

    function watchWidth(element) {
      let timer;
      let sent = 0;
      const observer = new ResizeObserver(() => {
        clearTimeout(timer);
        const width = element.clientWidth;
        if (!width || Math.abs(width - sent) < 4) return;
        timer = setTimeout(() => act("resize", { width: (sent = width) }), sent ? QUIET_MS : 0);
      });
      observer.observe(element);
      cleanups.push(() => observer.disconnect());
    }

    // A pane has no size until it is on the page.
    function onceSized(work) {
      const observer = new ResizeObserver(() => {
        if (!body.clientWidth) return;
        observer.disconnect();
        work();
      });
      observer.observe(body);
      cleanups.push(() => observer.disconnect());
    }

    const show = build({ bar, body, act, watchWidth, onceSized, cleanups });
    const update = () => show(model.get("state"), model.get("art"));
    function updateNotices() {
      progress.textContent = model.get("progress");
      progress.hidden = !model.get("progress");
      for (const { trait, text, element } of notices) {
        if (text.textContent !== model.get(trait)) text.textContent = model.get(trait);
        element.hidden = !model.get(trait);
      }
    }
    function hideStills() {
      const rules = model.get("stills").map((still) => `.${still} { display: none; }`);
      hiding.textContent = rules.join("");
    }
    model.on("change:state", update);
    model.on("change:art", update);
    model.on("change:stills", hideStills);
    for (const trait of ["progress", ...Object.keys(NOTICES)]) {
      model.on(`change:${trait}`, updateNotices);
    }
    model.on("msg:custom", ({ ticket, succeeded }) => {
      if (!succeeded) update(); // The controls go back to the state that still holds.
      waiting.get(ticket)?.(succeeded);
      waiting.delete(ticket);
    });
    update();
    updateNotices();
    hideStills();
    return () => cleanups.forEach((cleanup) => cleanup());
  }
  return { render };
}
