// Finding something, and doing something with it.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { capital, counted, whole } from "../format.js";
import { icon } from "../icons.js";
import { segments, tool } from "../parts.js";
import { empty, loader } from "../states.js";
import { panel } from "./panel.js";
import { adDetails, named, thumb, titleOf } from "./things.js";

const KINDS = [["ad", "Ads"], ["category", "Categories"], ["brand", "Brands"]];
// Behaviours are a setting. One that is not here shows as its own name.
const USUAL = new Map([
  ["pv", ["eye", "View", "Viewed"]],
  ["fav", ["heart", "Favour", "Favoured"]],
  ["cart", ["cart", "Cart", "Carted"]],
  ["buy", ["bag", "Buy", "Bought"]],
]);

function wording(behavior) {
  const [symbol, verb = capital(behavior), past = `${verb}:`] = USUAL.get(behavior) ?? [];
  return { verb, past, symbol: () => (symbol ? icon(symbol) : h("b", null, verb.slice(0, 3))) };
}

/** `onact` gets a behaviour, a thing, and words for what happened. */
export function shop(onact) {
  const { element, body, note } = panel("shop", 1, "Do something");
  const results = h("div.results"), legend = h("div.legend", { "aria-hidden": "true" });
  const query = { kind: "ad", q: "" };
  let typing;

  const row = (thing, behaviors) => h("li", null,
    thumb(thing),
    named(thing, thing.kind === "ad" ? adDetails(thing) : [counted(thing.ads, "ad")]),
    h("span.tools", null, behaviors.map((behavior) => {
      const { verb, past, symbol } = wording(behavior);
      return tool(symbol(), `${verb} ${titleOf(thing)}`, { onclick: () => onact(behavior, thing, `${past} ${titleOf(thing)}`) });
    })));

  const refresh = loader(results, () => get("console/search", query), ({ things, total, behaviors }) => {
    note(things.length < total ? `${things.length} of ${whole(total)}` : `${total} found`);
    fill(legend, behaviors.map(wording).map(({ verb, symbol }) => h("small", null, symbol(), verb)));
    results.scrollTop = 0;
    if (things.length) return h("ul", null, things.map((thing) => row(thing, behaviors)));
    return empty("search", "Nothing found", "Try fewer words, or an exact id.");
  });
  const oninput = ({ target }) => {
    query.q = target.value;
    clearTimeout(typing);
    typing = setTimeout(refresh, 150);
  };
  const onkind = (kind) => {
    query.kind = kind;
    refresh();
  };
  body.replaceWith(
    h("label.field", null, icon("search"), h("input", { type: "search", "aria-label": "Search", placeholder: "Search by name or id", maxlength: 256, oninput })),
    segments("What to search", KINDS, query.kind, onkind), results, legend);
  return { element, refresh };
}
