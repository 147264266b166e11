import { fill, h } from "../dom.js";
import { failed, loading } from "../states.js";

/** One numbered step of the playground. `note` sets the small text beside its heading, and `fail` shows an error. */
export function panel(kind, step, title) {
  const aside = h("small.aside"), body = h("div", null, loading(6));
  const header = h("header", null, h("span.step", { "aria-hidden": "true" }, step), h("h2", null, title), aside);
  const note = (text) => fill(aside, text);
  const fail = (error, retry) => {
    note("");
    fill(body, failed(error, retry));
  };
  return { element: h(`section.card.${kind}`, { "aria-label": title }, header, body), body, note, fail };
}
