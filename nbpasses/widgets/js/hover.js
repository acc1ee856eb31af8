// Hovering needs no kernel: the panes of one explorer tell each other which ops are under the pointer.

const HOVER = "nbpasses-hover";

const explorerOf = (element) => element.closest(".nbp-explorer") ?? element;

export function announceHover(source, names) {
  document.dispatchEvent(new CustomEvent(HOVER, { detail: { source, names } }));
}

// Gives the function that stops listening.
export function followHover(element, show) {
  function listener({ detail }) {
    if (explorerOf(detail.source) === explorerOf(element)) show(detail.names);
  }
  document.addEventListener(HOVER, listener);
  return () => document.removeEventListener(HOVER, listener);
}
