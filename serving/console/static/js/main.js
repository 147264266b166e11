// Shows the page that the address names.

import { fill } from "./dom.js";
import { experiments } from "./experiments.js";
import { health } from "./health/page.js";
import { askForKey } from "./keys.js";
import { models } from "./models/page.js";
import { playground } from "./playground/page.js";
import { onPulse, pulse, takePulse } from "./pulse.js";
import { showStanding } from "./standing.js";

// Each takes the address's parameters and a signal that aborts when it is left, and gives an element.
const PAGES = new Map(Object.entries({ playground, health, models, experiments }));
let leaving;

function show() {
  const [named, query] = location.hash.slice(1).split("?");
  const name = PAGES.has(named) ? named : "playground";
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · freshrank`;
  }
  leaving?.abort();
  leaving = new AbortController();
  fill(document.querySelector("main"), PAGES.get(name)(new URLSearchParams(query), leaving.signal));
}

addEventListener("hashchange", show);
addEventListener("keychange", () => takePulse().then(show));
onPulse(showStanding);
show();
await takePulse();
if (pulse.error?.status === 401) askForKey();
