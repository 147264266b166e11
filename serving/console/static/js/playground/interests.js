// The bars of a user's categories and brands.

import { fill, glide, h, mayMove } from "../dom.js";
import { fixed } from "../format.js";
import { empty } from "../states.js";
import { panel } from "./panel.js";
import { LEADING, hued, nameOf } from "./things.js";

const AXES = [["categories", "Category", LEADING], ["brands", "Brand", 4]];

function bar(interest, kind, most, earlier) {
  const was = earlier?.find((it) => it.id === interest.id)?.score ?? 0;
  const width = (score) => `${(100 * Math.min(score, most)) / most}%`;
  const level = h("i", { style: { width: width(interest.score) } });
  if (earlier && mayMove()) {
    level.animate([{ width: width(was), offset: 0 }], { duration: 600, easing: "ease-out" });
  }
  const guess = interest.source !== "history", risen = earlier && interest.score > was + 0.02 * most;
  const name = nameOf(interest, kind);
  const row = h(`li.bar.${guess ? "guess" : ""}.${risen ? "risen" : ""}`,
    { "data-key": `${kind} ${interest.id}`, title: `${name}\nSource: ${interest.source}` },
    h("span.clip", null, name), h("span.track", null, level), h("small.number", null, fixed(interest.score, 2)));
  return hued(row, kind === "Category" && interest);
}

export function interests(retry) {
  const { element, body, note, fail } = panel("interests", 2, "Interest");
  function show({ view, error }, before) {
    if (error) return fail(error, retry);
    note("");
    if (!view.categories.length && !view.brands.length) {
      return fill(body, empty("heart", "No interest yet", "View or buy something, and its category and brand appear here."));
    }
    glide(body, AXES.filter(([axis]) => view[axis].length).map(([axis, kind, count]) => {
      const shown = view[axis].slice(0, count), most = Math.max(1e-9, ...shown.map((it) => it.score));
      return [h("h3", null, axis), h("ol", null, shown.map((it) => bar(it, kind, most, before?.view?.[axis])))];
    }));
    note(body.querySelector(".guess") && "Striped: a guess from other users");
  }
  return { element, show, fail };
}
