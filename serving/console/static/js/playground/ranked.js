// The ads that the worker answers with, and how each has moved.

import { fill, glide, h } from "../dom.js";
import { fixed, percent } from "../format.js";
import { icon } from "../icons.js";
import { badge, notice, tool } from "../parts.js";
import { empty } from "../states.js";
import { panel } from "./panel.js";
import { reasons } from "./reasons.js";
import { adDetails, named, thumb, titleOf } from "./things.js";

const FALLBACKS = {
  "unknown-user": ["", "A new user.", "These are the popular ads, until their first event."],
  exported: ["", "From the exported list.", "This user has no live state."],
  "state-unavailable": ["warn", "A fallback.", "The user's state could not be read, so these are the popular ads."],
};

function movement(place, was) {
  if (was < 0) return badge("New", "good");
  return was > place && badge(`↑ ${was - place}`, "good", `Up from place ${was + 1}`);
}

/** `onreact` gets a kind of feedback, an ad's id, and words for what happened. */
export function ranked(onreact) {
  const { element, body, note, fail } = panel("ranked", 4, "Ranked ads");
  let open = 0; // the place whose reasons are shown

  function show(scene, before) {
    const { response } = scene, learnt = response.score === "click-rate";
    const row = (item, place) => {
      const ad = scene.ad(item.ad), title = titleOf(ad);
      const toggle = () => {
        open = open === place ? -1 : place;
        show(scene, before);
      };
      const send = (symbol, verb, kind, past) =>
        tool(icon(symbol), `${verb} ${title}`, { "data-focus": `${kind} ${place}`, onclick: () => onreact(kind, item.ad, `${past} ${title}`) });
      return h("li.ad", { "data-key": String(item.ad) },
        h("div.line", null,
          h("small.place.number", null, place + 1), thumb(ad), named(ad, adDetails(ad)),
          h("span.outcome", null,
            item.propensity
              ? badge("Trial", "warn", "Put here by exploration, to learn how it does")
              : before && movement(place, before.response.items.findIndex((it) => it.ad === item.ad)),
            h("span.score.number", null, learnt ? percent(item.ctr, 1) : fixed(item.ctr, 3))),
          h("span.tools", null,
            send("pointer", "Click", "click", "Clicked"), send("close", "Dismiss", "dismiss", "Dismissed"),
            tool(icon("why"), `Reasons for ${title}`, { "aria-expanded": String(open === place), "data-focus": `why ${place}`, onclick: toggle }))),
        open === place && reasons(item, learnt));
    };
    note([learnt ? "By predicted click rate" : "By interest", response.arm && ` · arm “${response.arm}”`]);
    if (!response.items.length) return fill(body, empty("search", "No ad is left", "Every candidate is paused, dismissed or has been shown too often."));
    glide(body,
      response.fallback && notice(...FALLBACKS[response.fallback]),
      !learnt && notice("", "No click model.", "Training had no impression log, so scores are interest, not click rates."),
      h("ol", null, response.items.map(row)));
  }
  return { element, show, fail };
}
