// The recall set: a cell for each candidate ad, grouped by category.

import { fill, h } from "../dom.js";
import { counted, whole } from "../format.js";
import { empty } from "../states.js";
import { panel } from "./panel.js";
import { LEADING, categoryName, hued, titleOf } from "./things.js";

export function recall() {
  const { element, body, note, fail } = panel("recall", 3, "Recall set");
  function show({ view, ad }, before) {
    note("");
    if (!view) return fill(body, empty("alert", "Not known", "The user's state could not be read."));
    if (!view.recall.length) {
      return fill(body, empty("search", "No candidates of their own", "Until their first event, a user gets what is popular."));
    }
    const earlier = before?.view && new Set(before.view.recall);
    const isFresh = (id) => earlier?.size && !earlier.has(id);
    const others = Map.groupBy(view.recall.map(ad), (it) => String(it.category?.id));
    const parts = view.categories.slice(0, LEADING).map((category) => {
      const ads = others.get(String(category.id)) ?? [];
      others.delete(String(category.id));
      return { ads, name: categoryName(category), mark: (element) => hued(element, category) };
    });
    if (others.size) parts.push({ ads: [...others.values()].flat(), name: parts.length ? `${others.size} more` : "All", mark: (it) => it });

    const fresh = view.recall.filter(isFresh).length;
    note([counted(view.recall.length, "candidate"), fresh > 0 && [", ", h("i.fresh"), `${whole(fresh)} new`]]);
    fill(body,
      h("div.cells", { "aria-hidden": "true" }, parts.map(({ ads, mark }) =>
        mark(h("span", null, ads.map((it) => h(isFresh(it.id) ? "i.fresh" : "i", { title: titleOf(it) })))))),
      h("ul.shares", null, parts.map(({ ads, name, mark }) =>
        mark(h("li", null, h("span.clip", null, name), h("small.number", null, ads.length))))));
  }
  return { element, show, fail };
}
