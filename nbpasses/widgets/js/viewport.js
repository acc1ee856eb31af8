// Pan by dragging or scrolling, and zoom with Ctrl and the wheel, over the SVG in a scrolling box.

const DRAG_PIXELS = 4;
const ZOOMS = [0.05, 3];

export function viewport(box, onclick) {
  let scale = 1;
  const svg = () => box.querySelector(":scope > svg");

  function apply() {
    if (!svg()) return;
    const { width, height } = svg().viewBox.baseVal;
    Object.assign(svg().style, { width: `${width * scale}px`, height: `${height * scale}px` });
  }

  // The point at (x, y) of the window stays where it is.
  function zoom(factor, x, y) {
    if (!svg()) return;
    const frame = box.getBoundingClientRect();
    x ??= frame.left + frame.width / 2;
    y ??= frame.top + frame.height / 2;
    const before = svg().getBoundingClientRect();
    scale = Math.min(ZOOMS[1], Math.max(Math.min(ZOOMS[0], scale), scale * factor));
    apply();
    const after = svg().getBoundingClientRect();
    box.scrollBy(
      after.left + ((x - before.left) / before.width) * after.width - x,
      after.top + ((y - before.top) / before.height) * after.height - y,
    );
  }

  // Shows all of the drawing, unless that would take it under the scale `least`.
  function fit(least = 0) {
    if (!svg() || !box.clientWidth) return;
    const { width, height } = svg().viewBox.baseVal;
    const across = Math.min(1, (box.clientWidth - 16) / width);
    const whole = Math.min(across, (box.clientHeight - 2) / height);
    scale = whole >= least ? whole : Math.max(least, Math.min(across, 0.9));
    apply();
    box.scrollTo((box.scrollWidth - box.clientWidth) / 2, 0);
  }

  function bringIntoView(element) {
    const [inner, outer] = [element.getBoundingClientRect(), box.getBoundingClientRect()];
    const beside = inner.left < outer.left || inner.right > outer.right;
    const beyond = inner.top < outer.top || inner.bottom > outer.bottom;
    box.scrollBy(
      beside ? (inner.left + inner.right - outer.left - outer.right) / 2 : 0,
      beyond ? (inner.top + inner.bottom - outer.top - outer.bottom) / 2 : 0,
    );
  }

  function onwheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 400), event.clientX, event.clientY);
  }
  box.addEventListener("wheel", onwheel, { passive: false });

  let travelled = 0;
  box.onpointerdown = () => (travelled = 0);
  box.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType === "touch") return;
    travelled += Math.abs(event.movementX) + Math.abs(event.movementY);
    if (travelled <= DRAG_PIXELS) return;
    box.setPointerCapture(event.pointerId);
    box.scrollBy(-event.movementX, -event.movementY);
  };
  box.onclick = (event) => travelled <= DRAG_PIXELS && onclick(event);

  return { apply, zoom, fit, bringIntoView };
}
