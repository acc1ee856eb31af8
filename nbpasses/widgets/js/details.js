// The selected op or pass.
import { button, h, setMarkup } from "./dom.js";
import { pane } from "./pane.js";

export default pane("details", ({ bar, body, act }) => {
  const title = h("h4");
  const close = button("×", "Select nothing", () => act("close"));
  bar.append(title, close);
  body.onclick = (event) => {
    const { name, step, buffer } = event.target.closest("a")?.dataset ?? {};
    if (name) act("select", { name });
    if (step) act("step", { index: Number(step) });
    if (buffer) act("buffer", { index: Number(buffer) });
  };
  return (state) => {
    title.textContent = title.title = state.title;
    close.hidden = !state.closable;
    if (setMarkup(body, state.html)) body.scrollTop = 0;
  };
});
