// Ads, categories and brands: their names and their colours.

import { post } from "../api.js";
import { h } from "../dom.js";

// The user's leading categories each have a colour, on every panel. All others are grey.
export const LEADING = 7;
const HUES = [165, 262, 55, 325, 215, 20, 105, 292];
const colours = new Map(); // by category id: the hue that it holds

export function colourLeading(categories) {
  const ids = categories.slice(0, LEADING).map((it) => String(it.id));
  const free = HUES.filter((hue) => ![...colours.values()].includes(hue));
  for (const [id, hue] of [...colours].filter(([id]) => !ids.includes(id))) {
    colours.delete(id);
    free.push(hue);
  }
  for (const id of ids) if (!colours.has(id)) colours.set(id, free.shift());
  document.querySelectorAll("[data-category]").forEach(paint);
}

function paint(element) {
  const hue = colours.get(element.dataset.category);
  element.style.setProperty("--hue", hue ?? null);
  element.style.setProperty("--chroma", hue ? 1 : 0);
  return element;
}

export function hued(element, category) {
  element.classList.add("hued");
  if (category) element.dataset.category = category.id;
  return paint(element);
}

export const nameOf = (label, kind) => label.name ?? (Number.isInteger(label.id) ? `${kind} ${label.id}` : label.id);
export const categoryName = (label) => (label ? nameOf(label, "Category") : "No category");

export function titleOf(thing) {
  return nameOf(thing, { ad: "Ad", category: "Category", brand: "Brand" }[thing.kind]);
}

export function thumb(thing) {
  const [letter = "?"] = titleOf(thing).trim();
  return hued(h("span.thumb", { "aria-hidden": "true" }, letter.toUpperCase()), thing.kind === "category" ? thing : thing.category);
}

export function named(thing, details) {
  const title = titleOf(thing), about = details.filter(Boolean).join(" · ");
  return h("span.named", { title: `${title}\n${about}\nid ${thing.id}` }, h("b.clip", null, title), h("small.clip", null, about));
}

export const adDetails = (ad) => [
  ad.category && !titleOf(ad).toLowerCase().includes(categoryName(ad.category).toLowerCase()) && categoryName(ad.category),
  ad.brand && nameOf(ad.brand, "Brand"),
  ad.price?.toLocaleString("en", { minimumFractionDigits: 2 }),
];

/** Gives a function from any of these ids to its ad. */
export async function describeAds(ids) {
  const found = await post("console/ads", { ads: [...new Set(ids)] });
  const byId = new Map(found.map((ad) => [String(ad.id), ad]));
  return (id) => byId.get(String(id)) ?? { kind: "ad", id };
}
