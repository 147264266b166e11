// How online learning stands.

import { get } from "../api.js";
import { h } from "../dom.js";
import { fixed, whole } from "../format.js";
import { badge, facts, notice } from "../parts.js";
import { onPulse } from "../pulse.js";
import { loader } from "../states.js";

const SERVING = {
  online: ["good", "Serving the weights learnt online."],
  offline: ["", "Serving the trained weights."],
  interest: ["", "No click model."],
};

function standing(status) {
  const header = (...more) => h("header", null, h("h2", null, "Online learning"), more);
  if (!status) return [header(), notice("", "Nothing learnt yet.", "The learner runs inside `freshrank stream`, and learns from impressions and clicks on served ads.")];
  return [
    header(status.running ? badge("Running", "good.lamp") : badge("Not running", "warn.lamp"), h("small.aside", null, `On top of ${status.version}`)),
    notice(...SERVING[status.serving], `That is because ${status.reason}.`),
    facts([
      ["Impressions learnt from", whole(status.examples)], ["Clicks", whole(status.clicks)],
      ["Log loss, online", fixed(status.online_loss, 4)], ["Log loss, as trained", fixed(status.offline_loss, 4)],
      ["Records waiting", whole(status.lag)],
    ]),
  ];
}

export function learning(signal) {
  const card = h("section.card", { "aria-label": "Online learning" });
  const refresh = loader(card, () => get("console/learning"), standing);
  onPulse(refresh, signal);
  refresh();
  return card;
}
