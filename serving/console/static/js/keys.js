// The key that calls carry. It is kept for this tab only, and never enters an address.

import { h } from "./dom.js";
import { icon } from "./icons.js";
import { ask } from "./parts.js";

const STORED = "freshrank.key";
let asking = false;

export const key = () => sessionStorage.getItem(STORED) ?? "";

export async function askForKey() {
  if (asking) return;
  asking = true;
  const input = h("input", { type: "password", autocomplete: "off", autofocus: true, value: key() });
  const agreed = await ask("This worker needs a key", "Use this key",
    h("p", null, "The API key shows the pipeline's health. The admin key also opens the playground, models and experiments."),
    h("label", null, h("b", null, "API key or admin key"), h("span.field", null, icon("key"), input)),
    h("small", null, "It is kept until this tab closes. Leave it empty to forget it."));
  asking = false;
  if (!agreed) return;
  sessionStorage.setItem(STORED, input.value.trim());
  dispatchEvent(new Event("keychange"));
}
