// What stands in for content that is loading, absent or out of reach.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { askForKey } from "./keys.js";
import { prose } from "./parts.js";

export const loading = (rows = 4) =>
  h("div.loading", { role: "progressbar", "aria-label": "Loading" }, Array.from({ length: rows }, () => h("i")));

export const empty = (symbol, title, text, action = null) =>
  h("div.state", null, icon(symbol), h("b", null, title), h("p", null, prose(text)), action);

export function failed(error, retry) {
  if (error.needsKey) {
    const enter = h("button.button.primary", { onclick: askForKey }, "Enter a key");
    return empty("key", "This needs a key", error.message, enter);
  }
  const again = h("button.button", { onclick: retry }, "Try again");
  const state = empty("alert", "This could not be loaded", error.message, again);
  state.classList.add("bad");
  return state;
}

/** Gives a function that loads and draws into `element`. Only its latest call counts. */
export function loader(element, load, draw) {
  let latest = 0, drawn = null;
  fill(element, loading());
  return async function refresh() {
    const turn = ++latest;
    try {
      const data = await load(), text = JSON.stringify(data);
      // Drawing the same again would only take away a selection, or a screen reader's place.
      if (turn !== latest || text === drawn) return;
      fill(element, draw(data));
      drawn = text;
    } catch (error) {
      if (turn !== latest || drawn === error.message) return;
      fill(element, failed(error, refresh));
      drawn = error.message;
    }
  };
}
