// Choosing who to be.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { whole } from "../format.js";
import { icon } from "../icons.js";
import { facts } from "../parts.js";

export const invented = () => `visitor-${crypto.getRandomValues(new Uint32Array(1))[0].toString(36)}`;

/** Users who were active lately. The playground works without them. */
export const recentUsers = () => get("console/users").then((ids) => ids.map(String), () => []);

export function person(onchoose) {
  const input = h("input", { "aria-label": "User id", placeholder: "A user's id", maxlength: 256, required: true, autocomplete: "off", spellcheck: "false" });
  const onsubmit = (event) => {
    event.preventDefault();
    onchoose(input.value);
  };
  const recent = h("div.buttons.recent"), counts = h("div");
  const form = h("form.buttons", { onsubmit },
    h("label.field", null, icon("user"), input),
    h("button.button", null, "Show"),
    h("button.button", { type: "button", onclick: () => onchoose(invented()) }, icon("plus"), "Invent a user"));
  return {
    element: h("section.card.person", { "aria-label": "User" }, h("div.who", null, form, recent), counts),
    name: (user) => (input.value = user),
    suggest: (users) => fill(recent,
      h("small", null, users.length ? "Active lately" : "Type any id, or invent one."),
      users.map((user) => h("button.badge.clip", { onclick: () => onchoose(user) }, user))),
    show: ({ view }) => fill(counts,
      facts([["Events", whole(view?.events)], ["Ads seen", whole(view?.impressions)], ["Clicks", whole(view?.clicks)]])),
  };
}
