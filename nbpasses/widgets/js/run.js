// The controls of the executor, the arena's bytes and the current tensor.
import { button, h, menu, menuOptions, setMarkup } from "./dom.js";
import { pane } from "./pane.js";

const FRAME_MS = 140;
const STRIDES = { 1: "1 call", 10: "10 calls", 100: "100 calls", op: "1 op" };

export default pane("run", ({ bar, body, act, watchWidth, cleanups }) => {
  let shown = {};
  let playing = null;
  const stride = menu("How far a step goes", Object.entries(STRIDES), () => {});
  function step(direction) {
    if (stride.value === "op") return act("step_op", { direction });
    return act("step", { count: direction * Number(stride.value) });
  }

  function stop() {
    playing = null;
    play.textContent = "Play";
  }
  // Each step waits for the last, so that a slow kernel builds up no queue.
  async function start() {
    const mine = (playing = {});
    play.textContent = "Pause";
    if (shown.done) await act("reset");
    while (playing === mine) {
      const frame = new Promise((resolve) => setTimeout(resolve, FRAME_MS));
      if (!(await step(1)) || shown.done) stop();
      await frame;
    }
  }
  cleanups.push(stop);

  const run = button("Run", "Run it all, and compare with the reference", () => act("run"));
  run.className = "nbp-primary";
  const reset = button("Reset", "Go back to the start", () => act("reset"));
  const back = button("Back", "Go back", () => step(-1));
  const forward = button("Step", "Go on", () => step(1));
  const play = button("Play", "Keep stepping", () => (playing ? stop() : start()));
  const runTo = button("To selected op", "Run to the selected op", () => act("run_to"));
  const check = h("input", { type: "checkbox" });
  check.onchange = () => act("check", { checking: check.checked });
  const checkLabel = h("label", { title: "Compare each tensor with the reference" }, check, "check each");
  const verdict = h("span", { className: "nbp-verdict" });
  const output = menu("Output", [], (name) => act("output", { name }));
  bar.append(run, reset, back, forward, play, stride, runTo, checkLabel, verdict, output);

  const status = h("div", { className: "nbp-status" });
  const arena = h("div");
  const tensor = h("div", { className: "nbp-tensor" });
  body.append(status, arena, tensor);
  watchWidth(arena);

  return (state, art) => {
    if (JSON.stringify(state.outputs) !== JSON.stringify(shown.outputs)) {
      output.replaceChildren(...menuOptions(state.outputs));
    }
    shown = state;
    output.value = state.output;
    output.hidden = state.outputs.length < 2 && (!state.outputs.length || state.output !== null);
    run.disabled = play.disabled = check.disabled = !state.ready;
    reset.disabled = back.disabled = !state.position;
    forward.disabled = !state.ready || state.done;
    runTo.disabled = !state.target;
    check.checked = state.checking;
    status.textContent = state.status;
    status.hidden = !state.position;
    setMarkup(verdict, state.verdict);
    setMarkup(arena, art);
    setMarkup(tensor, state.tensor);
  };
});
