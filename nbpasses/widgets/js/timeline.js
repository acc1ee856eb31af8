// The time axis of a pool map: which step is where, and a drag across it to zoom.
import { h } from "./dom.js";

const BRUSH_PIXELS = 8;

export function timeline(box, { onclick, onbrush }) {
  function axis() {
    const element = box.querySelector(".timeline");
    if (!element) return null;
    const [start, stop] = [Number(element.dataset.start), Number(element.dataset.stop)];
    return { start, stop, place: element.getBoundingClientRect() };
  }

  function stepAt(x) {
    const { start, stop, place } = axis();
    const step = start + Math.floor(((x - place.left) / place.width) * (stop - start));
    return Math.min(stop - 1, Math.max(start, step));
  }

  // Lays `column` over the steps from `first` to `last`, or hides it if they are not in view.
  function cover(column, first, last = first) {
    const found = first !== null && axis(); // Measuring the axis forces a layout.
    column.hidden = !found || last < found.start || first >= found.stop;
    if (column.hidden) return;
    const { start, stop, place } = found;
    const [origin, each] = [box.getBoundingClientRect(), place.width / (stop - start)];
    Object.assign(column.style, {
      left: `${place.left - origin.left + (first - start) * each}px`,
      width: `${Math.max(2, (last + 1 - first) * each)}px`,
      top: `${place.top - origin.top}px`,
      height: `${place.height}px`,
    });
  }

  const brush = h("div", { className: "nbp-column", hidden: true });
  box.append(brush);
  let from = null;
  const span = (x) => [stepAt(Math.min(from, x)), stepAt(Math.max(from, x))];
  const brushing = (x) => from !== null && Math.abs(x - from) > BRUSH_PIXELS;
  box.onpointerdown = (event) => (from = axis() && event.button === 0 ? event.clientX : null);
  box.addEventListener("pointermove", (event) => {
    if (!brushing(event.clientX)) return;
    box.setPointerCapture(event.pointerId);
    cover(brush, ...span(event.clientX));
  });
  box.onpointerup = (event) => {
    if (brushing(event.clientX)) onbrush(...span(event.clientX));
    else if (from !== null) onclick(event, stepAt(event.clientX));
    [from, brush.hidden] = [null, true];
  };

  return { cover };
}
