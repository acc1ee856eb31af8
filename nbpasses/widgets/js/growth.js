// The footprint against an open dimension.
import { button, h, menu, menuOptions, setMarkup } from "./dom.js";
import { pane } from "./pane.js";

export default pane("growth", ({ bar, body, act, cleanups }) => {
  let shown = {};
  let drawing = null;
  async function draw() {
    const mine = (drawing = {});
    let going = await act("start", { along: shown.axes[along.value][0], budget: budget.value });
    while (going && drawing === mine && shown.working) going = await act("advance");
  }
  cleanups.push(() => (drawing = null));

  const along = menu("What grows", [], () => {});
  const title = "The largest footprint; leave it empty to chart the default plans";
  const hints = { placeholder: "no limit", title, ariaLabel: "fits in" };
  const budget = h("input", { type: "text", size: 8, value: "256MiB", spellcheck: false, ...hints });
  budget.addEventListener("keydown", ({ key }) => key === "Enter" && draw());
  const chart = button("Chart", "Plan several sizes, and find the largest that fits", draw);
  const clear = button("×", "Stop, and hide the chart", () => act("clear"));
  bar.append(h("h4", {}, "Growth"), "How large a", along, "fits in", budget, chart, clear);

  return (state, art) => {
    if (JSON.stringify(state.axes) !== JSON.stringify(shown.axes)) {
      along.replaceChildren(...menuOptions(state.axes.map(([, text], at) => [at, text])));
    }
    shown = state;
    bar.hidden = !state.axes.length;
    setMarkup(body, art);
    clear.hidden = !art && !state.working;
  };
});
