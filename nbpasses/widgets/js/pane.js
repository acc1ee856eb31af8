// The frame of a pane: its toolbar, its actions, its progress and its errors.
import { button, h } from "./dom.js";
import { kernelLink } from "./link.js";
import { followStills } from "./stills.js";

export const ACTED = "nbpasses-acted";
const ANSWERED = "nbpasses-answered";
const QUIET_MS = 150;
// One change comes as a message for each pane, and then the answer. A change from Python has none.
const BURST_MS = 100;
// Quick work shows no progress, which would only flicker and take frames to draw.
const PROGRESS_MS = 300;
const NOTICES = { error: "alert", printed: "log" };
const GONE = "The kernel has stopped or restarted. Run the cell again.";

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

    const cleanups = [followStills(model)];
    const link = kernelLink(model, updateNotices);
    async function act(action, details = {}) {
      if (action !== "measure") document.dispatchEvent(new Event(ACTED));
      const succeeded = await link.send(action, details);
      document.dispatchEvent(new Event(ANSWERED));
      if (!succeeded) update(); // The controls go back to the state that still holds.
      return succeeded;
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
      cleanups.push(() => (clearTimeout(timer), observer.disconnect()));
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
    let due = null;
    function update() {
      clearTimeout(due);
      due = null;
      show(model.get("state"), model.get("art"));
    }
    // All panes are redrawn together, so that the page is laid out and painted once.
    const updateSoon = () => (due ??= setTimeout(update, BURST_MS));
    const catchUp = () => due === null || update();
    document.addEventListener(ANSWERED, catchUp);
    cleanups.push(() => (clearTimeout(due), document.removeEventListener(ANSWERED, catchUp)));

    let reveal = null;
    function showProgress(words) {
      progress.textContent = words;
      if (words) return (reveal ??= setTimeout(() => (progress.hidden = false), PROGRESS_MS));
      clearTimeout(reveal);
      [reveal, progress.hidden] = [null, true];
    }
    function updateNotices() {
      const notice = (trait) => {
        if (!link.gone) return model.get(trait);
        return trait === "error" && link.refused ? GONE : "";
      };
      el.ariaBusy = String(link.busy);
      showProgress(notice("progress"));
      for (const { trait, text, element } of notices) {
        if (text.textContent !== notice(trait)) text.textContent = notice(trait);
        element.hidden = !notice(trait);
      }
    }
    function hideStills() {
      const rules = model.get("stills").map((still) => `.${still} { display: none; }`);
      hiding.textContent = rules.join("");
    }
    model.on("change:state", updateSoon);
    model.on("change:art", updateSoon);
    model.on("change:stills", hideStills);
    for (const trait of ["progress", ...Object.keys(NOTICES)]) {
      model.on(`change:${trait}`, updateNotices);
    }
    update();
    updateNotices();
    hideStills();
    return () => cleanups.forEach((cleanup) => cleanup());
  }
  return { render };
}
