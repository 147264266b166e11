// How long the last action took to show, as this browser measured it.

import { fill, h } from "../dom.js";
import { whole } from "../format.js";
import { icon } from "../icons.js";
import { prose } from "../parts.js";

const LEGS = ["Kafka", "Spark and Redis", "Ranking"];

export function delay() {
  const element = h("section", { "aria-label": "Delay", "aria-live": "polite" });
  const say = (state, figure, heading, text, more) => {
    element.className = `card delay ${state}`;
    fill(element, h("p.total.number", null, figure), h("p", null, h("b.clip", null, heading), h("small", null, prose(text))), more);
  };
  return {
    element,
    idle: () => say("idle", icon("bolt"), "From event to new ads", "Do something, and the delay is measured here. It is sent as a real event of this user."),
    waiting: (what) => say("waiting", icon("bolt"), what, "On its way through Kafka, Spark and Redis …"),
    failed: (heading, text) => say("failed", icon("alert"), heading, text),
    measured: (what, legs) => say("measured", [whole(legs.reduce((a, b) => a + b)), h("small", null, "ms")], what, "from sent to visible in the ads",
      h("div.legs", null,
        h("div", null, legs.map((ms) => h("i", { style: { flex: `${ms} 1 0` } }))),
        h("ul", null, legs.map((ms, i) => h("li.number", null, `${LEGS[i]} ${whole(ms)} ms`))))),
  };
}
