// Why an ad was recommended, in words: where it was found, and what moved its score.

import { h } from "../dom.js";
import { capital, signed } from "../format.js";

const SHOWN = 5;
const SOURCES = new Map(Object.entries({
  segment: "Popular with users of the same profile.",
  popular: "Popular with everyone.",
  filter: "Needed to fill the list.",
  exported: "On the user's exported list.",
  exploration: "Tried out, to learn how it does.",
}));
const OF_AXIS = new Map(Object.entries({
  fast: "Recent interest in the", slow: "Lasting interest in the", count: "Events in the",
  share: "Share of attention on the", age: "Time since seeing the", behaviors: "What they did in the",
  shown: "Ads seen of the", clicked: "Clicks on the",
}));
const FEATURES = new Map(Object.entries({
  other: "Everything else", ad: "The ad itself", category: "Its category", brand: "Its brand", price: "Its price",
  campaign: "Its campaign", advertiser: "Its advertiser", ad_ctr: "Its click rate so far", ad_shown: "How often it ran",
  ad_seen: "Times the user saw it", user_ctr: "The user's click rate", user_shown: "Ads the user saw",
  activity: "The user's activity", idle: "Time since their last event", hour: "Hour of day",
  final_gender_code: "Gender", pvalue_level: "Spending level", cms_segid: "Segment", cms_group_id: "Group",
}));

function source(text) {
  const [origin, axis] = text.split(":");
  if (!axis) return SOURCES.get(origin) ?? origin;
  if (origin === "history") return `Found through a ${axis} that the user has browsed.`;
  if (origin === "trending") return `Found through a ${axis} that is trending.`;
  return `Found through a ${axis} that goes with the user's own (${origin}).`;
}

function field(name) {
  const [axis, signal] = name.split("_");
  if (["category", "brand"].includes(axis) && OF_AXIS.has(signal)) return `${OF_AXIS.get(signal)} ${axis}`;
  return FEATURES.get(name) ?? capital(name.replaceAll("_", " "));
}

const feature = (name) => name.split(" x ").map((it, i) => (i ? field(it).toLowerCase() : field(it))).join(" × ");

export function reasons({ why }, learnt) {
  const found = h("p", null, h("b", null, source(why.source)));
  if (!learnt) return h("div.reasons", null, found); // an interest score has no parts
  // The base rate is the same for every ad, and would dwarf the rest.
  const base = why.contributions.find((it) => it.feature === "base");
  const named = why.contributions.filter((it) => it !== base && it.feature !== "other").slice(0, SHOWN);
  const rest = why.contributions.filter((it) => it !== base && !named.includes(it)).reduce((sum, it) => sum + it.value, 0);
  const terms = Math.abs(rest) < 0.005 ? named : [...named, { feature: "other", value: rest }];
  const most = Math.max(1e-9, ...terms.map((it) => Math.abs(it.value)));
  return h("div.reasons", null,
    found,
    h("ul", null, terms.map((it) => h("li", { title: it.feature },
      h("span.clip", null, feature(it.feature)),
      h(it.value < 0 ? "span.push.down" : "span.push", null, h("i", { style: { width: `${(50 * Math.abs(it.value)) / most}%` } })),
      h("small.number", null, signed(it.value, 2))))),
    base && h("small", null, `Added to the log-odds of a click, which start at ${signed(base.value, 2)}.`));
}
