// Asks what each pass is worth, while the user is idle.
import { ACTED } from "./pane.js";

const IDLE_MS = 500;
const SIGNS_OF_WORK = ["pointermove", "keydown", ACTED];

// Each measurement is its own message, and none starts while the pointer is on its way to a click.
// Gives the function that is told whether all is measured.
export function measurer(act, cleanups) {
  let timer;
  let measuring = false;
  let measured = true;
  let idleFrom = 0;

  async function measure() {
    const wait = idleFrom - performance.now();
    if (wait > 0) return schedule(wait);
    measuring = true;
    const succeeded = await act("measure");
    measuring = false;
    if (succeeded) schedule(0);
  }
  function schedule(delay) {
    clearTimeout(timer);
    if (!measured && !measuring) timer = setTimeout(measure, delay);
  }
  function follow(allMeasured) {
    measured = allMeasured;
    schedule(IDLE_MS);
  }

  const postpone = () => (idleFrom = performance.now() + IDLE_MS);
  for (const sign of SIGNS_OF_WORK) document.addEventListener(sign, postpone, true);
  cleanups.push(() => {
    follow(true);
    for (const sign of SIGNS_OF_WORK) document.removeEventListener(sign, postpone, true);
  });
  return follow;
}
