// Builds elements. Strings only ever become text nodes, so no one's text can turn into markup.

const SVG = "http://www.w3.org/2000/svg";

const builder = (create) => (selector, attributes, ...children) => {
  const [tag, ...classes] = selector.split("."), element = create(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((it) => element.style.setProperty(...it));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
};

/** As in h("button.tool", {onclick}, "Text"). Children that are null or false are left out. */
export const h = builder((tag) => document.createElement(tag));
export const svg = builder((tag) => document.createElementNS(SVG, tag));

export const mayMove = () => !matchMedia("(prefers-reduced-motion: reduce)").matches;

/** Replaces an element's children. Keyboard focus stays on the control with the same data-focus. */
export function fill(element, ...children) {
  const focus = element.contains(document.activeElement) && document.activeElement.dataset.focus;
  element.replaceChildren(...children.flat(Infinity).filter((it) => it || it === 0));
  if (focus) element.querySelector(`[data-focus="${CSS.escape(focus)}"]`)?.focus({ preventScroll: true });
  return element;
}

/** Like `fill`, but children with a data-key glide from where they were. */
export function glide(element, ...children) {
  const keyed = () => [...element.querySelectorAll("[data-key]")];
  const before = new Map(keyed().map((it) => [it.dataset.key, it.offsetTop]));
  fill(element, children);
  if (!before.size || !mayMove()) return;
  for (const [child, top] of keyed().map((it) => [it, it.offsetTop])) {
    const was = before.get(child.dataset.key);
    const start = was === undefined ? { opacity: 0 } : { translate: `0 ${was - top}px` };
    child.animate([{ ...start, offset: 0 }], { duration: 450, easing: "cubic-bezier(.2,.8,.2,1)" });
  }
}
