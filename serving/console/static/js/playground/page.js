// The playground: be a user, act, and watch each step follow.

import { fill, h } from "../dom.js";
import { onPulse, pulse } from "../pulse.js";
import { failed } from "../states.js";
import { delay } from "./delay.js";
import { interests } from "./interests.js";
import { behave, follow, look, react } from "./journey.js";
import { invented, person, recentUsers } from "./person.js";
import { ranked } from "./ranked.js";
import { recall } from "./recall.js";
import { shop } from "./shop.js";
import { colourLeading } from "./things.js";

let user; // outlasts a visit to another page

export function playground(parameters, signal) {
  let scene = null, turn = 0, arrival, queue = Promise.resolve(), standing;
  const meter = delay(), who = person(choose);
  const store = shop((behavior, thing, what) => user && perform(behave(user, behavior, thing), what));
  const steps = [interests(refresh), recall(), ranked((kind, ad, what) => perform(react(scene, kind, ad), what))];
  const element = h("div.playground", null, h("h1.unseen", null, "Playground"),
    who.element, store.element, meter.element, h("div.stack.middle", null, steps[0].element, steps[1].element), steps[2].element);
  const root = h("div", null, element);

  async function refresh({ response } = {}) {
    const mine = ++turn;
    try {
      const next = await look(user, response);
      if (next.error?.needsKey) throw next.error;
      if (mine !== turn) return;
      const before = scene?.user === user ? scene : null;
      scene = next;
      colourLeading(scene.view?.categories ?? []);
      [who, ...steps].forEach((it) => it.show(scene, before));
    } catch (error) {
      if (error.needsKey) return fill(root, h("div.card", null, failed(error)));
      if (mine !== turn) return;
      who.show({}); // the counts may be those of the user before
      steps.forEach((it) => it.fail(error, refresh));
    }
  }

  function choose(id) {
    user = id;
    history.replaceState(null, "", `#playground?${new URLSearchParams({ user })}`);
    who.name(user);
    meter.idle();
    arrival = refresh();
  }

  /** One at a time, so that each delay is that of its own action. */
  async function perform({ topic, messages }, what) {
    await arrival;
    const actor = scene;
    if (actor?.user !== messages[0].user) return meter.failed("Nothing was sent", "The user could not be loaded.");
    queue = queue.then(async () => {
      meter.waiting(what);
      try {
        const outcome = await follow(actor, topic, messages, () => signal.aborted || pulse.status?.streaming === false);
        if (outcome && actor.user === user) await refresh(outcome);
        if (actor.user !== user) meter.idle();
        else if (outcome) meter.measured(what, outcome.legs);
        else meter.failed("Sent, but not applied yet", "It is safe in Kafka, and counts once the stream reaches it.");
      } catch (error) {
        meter.failed("That did not go through", error.message);
      }
    });
  }

  // After an outage, or with another model, what is shown no longer holds.
  onPulse(() => {
    const { status, error } = pulse, was = standing;
    standing = JSON.stringify([error?.status, status?.model, status?.streaming, Object.keys(status?.problems ?? {})]);
    if (user && was && was !== standing && !error) Promise.all([refresh(), store.refresh()]);
  }, signal);

  meter.idle();
  store.refresh();
  user = parameters.get("user") || user;
  if (user) choose(user);
  recentUsers().then((recent) => {
    who.suggest(recent);
    if (!user && !signal.aborted) choose(recent[0] ?? invented());
  });
  return root;
}
