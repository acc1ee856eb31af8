// The frame of a pane: its toolbar, its actions, its progress and its errors.
import { button, h } from "./dom.js";

const QUIET_MS = 150;

// `build` fills the toolbar and the body, and returns a function that shows the state.
export function pane(name, build) {
  function render({ model, el }) {
    const bar = h("div", { className: "nbp-bar" });
    const body = h("div", { className: "nbp-body" });
    const progress = h("div", { className: "nbp-progress", role: "status" });
    const message = h("span");
    const error = h("div", { className: "nbp-error", role: "alert" }, message);
    error.append(button("×", "Dismiss", () => (error.hidden = true)));
    el.classList.add("nbp-pane", `nbp-${name}`, "tex2jax_ignore", "mathjax_ignore");
    el.dataset.lmSuppressShortcuts = "true";
    // JupyterLab swallows the Enter that would commit a field. Leaving the field commits it too.
    el.onkeydown = ({ key, target }) => {
      if (key !== "Enter" || target.type !== "text") return;
      target.blur();
      target.focus();
    };
    el.append(bar, error, body, progress);

    const waiting = [];
    const cleanups = [];
    // Resolves, once the kernel has done the action, to whether it went well.
    function act(action, details = {}) {
      model.send({ action, ...details });
      return new Promise((resolve) => waiting.push(resolve));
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
      message.textContent = model.get("error");
      error.hidden = !model.get("error");
    }
    model.on("change:state", update);
    model.on("change:art", update);
    model.on("change:progress", updateNotices);
    model.on("change:error", updateNotices);
    model.on("msg:custom", ({ succeeded }) => {
      if (!succeeded) update(); // The controls go back to the state that still holds.
      waiting.shift()?.(succeeded);
    });
    update();
    updateNotices();
    return () => cleanups.forEach((cleanup) => cleanup());
  }
  return { render };
}
