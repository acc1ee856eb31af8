// Making elements. Strings become text, never markup.

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function button(text, title, onclick) {
  return h("button", { type: "button", title, onclick }, text);
}

export const menuOptions = (choices) => choices.map(([value, text]) => h("option", { value }, text));

// `choices` are pairs of a value and its text.
export function menu(title, choices, onchoice) {
  const element = h("select", { title, ariaLabel: title }, ...menuOptions(choices));
  element.onchange = () => onchoice(element.value);
  return element;
}

// The kernel escapes all that it puts in `markup`. Leaving it alone when unchanged keeps the scroll.
export function setMarkup(element, markup) {
  if (element.shownMarkup === markup) return false;
  element.innerHTML = element.shownMarkup = markup;
  return true;
}

// Moving an element takes the focus from it, so only those that are out of place are moved.
export function setChildren(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  const focused = document.activeElement;
  children.forEach((child, at) => {
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
  });
  if (parent.contains(focused)) focused.focus({ preventScroll: true });
}

// Gives one class to just the elements of `root` that are in `chosen`.
export function mark(root, name, chosen) {
  for (const element of root.querySelectorAll(`.${name}`)) element.classList.remove(name);
  for (const element of chosen) element?.classList.add(name);
}
