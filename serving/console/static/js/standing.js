// The badges in the top bar, and the notices under it when something is wrong.

import { fill, h } from "./dom.js";
import { capital, counted } from "./format.js";
import { icon } from "./icons.js";
import { askForKey, key } from "./keys.js";
import { badge, notice, tool } from "./parts.js";
import { pulse } from "./pulse.js";

const MEANWHILE = {
  redis: "Until it is back, everyone gets the popular ads, marked as a fallback.",
  kafka: "Until it is back, events are refused. Recommendations over HTTP go on.",
};
let drawn;

/** Each as a tone, a heading and what to know or do. The worst comes first. */
function troubles({ status, error, samples }) {
  if (error) return error.needsKey ? [] : [["bad", "The worker is away", error.status ? error.message : "Check that `freshrank serve` runs. This page keeps trying."]];
  const found = Object.entries(status.problems).map(([server, problem]) =>
    ["bad", `${capital(server)} is away`, `${problem} ${MEANWHILE[server]}`]);
  if (status.streaming === false) {
    const lag = samples.at(-1)?.lag;
    const waiting = lag ? `Kafka holds ${counted(lag, "record")} for it.` : "New events wait in Kafka.";
    found.push(["warn", "The stream is not running", `${waiting} Start it with \`freshrank stream\`.`]);
  }
  return found;
}

function lamp(found) {
  if (found.length) return found[0][0] === "bad" ? ["Outage", "bad"] : ["No stream", "warn"];
  if (pulse.error) return ["Key needed", "warn"];
  return pulse.status.streaming ? ["Live", "good"] : ["Starting", ""];
}

export function showStanding() {
  const { status, error } = pulse, found = troubles(pulse);
  const [word, tone] = lamp(found);
  // Notices are read aloud whenever they are drawn.
  const now = JSON.stringify([found, word, status?.model, Boolean(key())]);
  if (now === drawn) return;
  drawn = now;
  fill(document.getElementById("notices"), found.map(([tone, heading, text]) => notice(tone, `${heading}.`, text)));
  fill(document.getElementById("standing"),
    status?.simulated && h("span.badge.warn", { title: "The live model was trained on simulated data. No figure here describes real users." },
      h("span", null, "Simulated", h("span.wide", null, " data"))),
    status && h("a.badge.wide", { href: "#models", title: "The live model version" }, `Model ${status.model}`),
    badge(word, `${tone}.lamp`),
    (key() || error?.needsKey) && tool(icon("key"), "Change the key", { onclick: askForKey, "data-focus": "key" }));
}
