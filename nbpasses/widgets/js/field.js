// A text field whose text belongs to the user, from the first key until the kernel accepts it.
import { h } from "./dom.js";

const NOT_IN_FORCE = "Not in force: Enter applies it, Escape undoes it";

// `submit` is called on Enter, and on leaving the field with new text in it.
export function textField(properties, submit) {
  const input = h("input", { type: "text", spellcheck: false, autocomplete: "off", ...properties });
  const hint = input.title;
  let inForce = ""; // As the kernel writes it, which may differ from how it was typed.
  let accepted = ""; // The text that stands for it in the field.
  let sent = null;
  let waiting = 0;
  const isEdited = () => input.value !== accepted;

  function markEdited() {
    input.classList.toggle("nbp-edited", isEdited());
    input.title = isEdited() ? NOT_IN_FORCE : hint;
  }

  input.oninput = () => {
    sent = null;
    markEdited();
  };
  input.onblur = () => {
    const left = document.activeElement !== input; // It stays active if the window was left.
    if (left && isEdited() && input.value !== sent) submit();
  };
  input.onkeydown = ({ key }) => {
    if (key === "Enter") submit();
    if (key !== "Escape") return;
    input.value = accepted;
    markEdited();
  };

  return {
    input,
    // Text that is on its way may yet be accepted, so typing the old text again is an edit too.
    needsSending: () => isEdited() || waiting > 0,
    // `answer` resolves to whether the kernel accepted the text that is in the field now.
    async follow(answer) {
      const [text, before] = [(sent = input.value), inForce];
      waiting += 1;
      if (await answer) accepted = text;
      else if (inForce !== before) accepted = inForce;
      waiting -= 1;
      markEdited();
    },
    show(text) {
      if (text === inForce) return;
      inForce = text;
      if (waiting) return; // It is the echo of what was typed.
      if (!isEdited()) input.value = text;
      accepted = text;
      markEdited();
    },
  };
}
