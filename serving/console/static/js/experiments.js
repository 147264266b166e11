// Experiments: each arm's click rate with its interval, and the verdict.

import { get } from "./api.js";
import { h } from "./dom.js";
import { change, dateTime, percent, whole } from "./format.js";
import { badge, notice, page, table } from "./parts.js";
import { onPulse } from "./pulse.js";
import { empty, loader } from "./states.js";

const VERDICTS = {
  "too-early": ["", ""],
  "no-difference": ["", "No clear difference."],
  winner: ["good", "A clear lead."],
  "skewed-split": ["bad", "The split is skewed."],
};
const COLUMNS = [["Arm"], ["Users", "number"], ["Impressions", "number"], ["Clicks", "number"], ["Click rate", "number"], ["Lift", "number"], ["Click rate and its interval", "range"]];

const estimate = ({ value, low, high }, format, tone = "") =>
  [h(`b.${tone}`, null, format(value)), low !== null && high !== null && h("small", null, `${format(low)} to ${format(high)}`)];

/** Gives a function that draws an arm's rate on the scale that all arms share. */
function intervals(arms) {
  const ends = arms.flatMap((arm) => Object.values(arm.click_rate)).filter((it) => it !== null);
  const least = Math.min(...ends), width = Math.max(...ends) - least;
  const at = (rate) => (width ? 4 + (92 * (rate - least)) / width : 50), control = arms[0].click_rate.value;
  return ({ value, low, high }, isControl) => value !== null && h(`div.interval.${isControl ? "control" : ""}`, { "aria-hidden": "true" },
    control !== null && h("u", { style: { left: `${at(control)}%` } }),
    low !== null && high !== null && h("i", { style: { left: `${at(low)}%`, width: `${at(high) - at(low)}%` } }),
    h("b", { style: { left: `${at(value)}%` } }));
}

function card({ experiment, arms, verdict, winner, summary }) {
  const interval = intervals(arms), users = arms.reduce((sum, arm) => sum + arm.users, 0);
  const row = (arm, i) => {
    const { model, settings } = experiment.arms[i], { lift } = arm;
    const differences = [model && `model ${model}`, ...Object.entries(settings).map(([name, value]) => `${name} = ${JSON.stringify(value)}`)];
    const tone = lift?.low > 0 ? "better" : lift?.high < 0 ? "worse" : "";
    return [
      [h("span.buttons", null, arm.name, arm.name === winner && badge("Winner", "good")), h("small", null, differences.filter(Boolean).join(", ") || "As served")],
      [whole(arm.users), h("small", null, `${users ? `${percent(arm.users / users, 0)}, ` : ""}plan ${percent(arm.share, 0)}`)],
      whole(arm.impressions), whole(arm.clicks), estimate(arm.click_rate, percent),
      lift ? estimate(lift, change, verdict === "skewed-split" ? "" : tone) : h("small", null, i ? "–" : "control"),
      interval(arm.click_rate, i === 0),
    ];
  };
  const { name, started, stopped } = experiment;
  return h("section.card.experiment", { "aria-label": name },
    h("header", null, h("h2", null, name), stopped ? badge("Stopped") : badge("Running", "good.lamp"),
      h("small.aside", null, stopped ? `${dateTime(started)} to ${dateTime(stopped)}` : `Since ${dateTime(started)}`)),
    notice(...VERDICTS[verdict], summary), table(COLUMNS, arms.map(row)));
}

export function experiments(_, signal) {
  const list = h("div.stack");
  const refresh = loader(list, () => get("console/experiments"), (reports) => (reports.length
    ? reports.toReversed().map(card)
    : h("div.card", null, empty("flask", "No experiment yet", "Try a model version or a setting on a share of your users. `freshrank experiments start --help` shows how."))));
  onPulse(refresh, signal);
  refresh();
  return page("Experiments", "Each user stays in one arm. The first arm is the control, and lift is measured against it.", null, list);
}
