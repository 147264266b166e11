// Looks at a user, and follows one of their actions until it shows in their ads.

import { get, post } from "../api.js";
import { describeAds } from "./things.js";

const ADS = 10, POLL_MS = 8, PATIENCE_MS = 20_000;

const recommend = (user) => post("recommend", { user, n: ADS, explain: true });
const tally = (user) => get("console/tally", { user });

/** All that the panels show. With Redis away there is no `view`, but there are still ads. */
export async function look(user, response = null) {
  const viewing = get("user", { user }).then((view) => ({ view }), (error) => ({ error }));
  response ??= await recommend(user);
  const { view, error } = await viewing;
  const ad = await describeAds([...response.items.map((it) => it.ad), ...(view?.recall ?? [])]);
  return { user, view, error, response, ad };
}

// An action has a topic, its messages, and a test of whether the stream has applied them.

export function behave(user, behavior, thing) {
  const about = { [thing.kind]: thing.id };
  return {
    topic: "events",
    messages: [{ user, behavior, ...about }],
    applied: async (before) => (await tally(user)).events > before.events,
  };
}

/** A click counts only beside its impression. Merely showing the list here sends none. */
export function react({ user, response }, kind, ad) {
  const isGone = async () => !(await recommend(user)).items.some((it) => it.ad === ad);
  return {
    topic: "feedback",
    messages: ["impression", kind].map((kind) => ({ request: response.id, user, ad, kind })),
    applied: kind === "dismiss" ? isGone : async (before) => (await tally(user)).clicks > before.clicks,
  };
}

/** Gives the new response, and the milliseconds of each leg. Null if the stream never applied it. */
export async function follow({ user, view }, { topic, messages, applied }, isHopeless) {
  const before = await tally(user);
  // A user from a replayed log lives at its end. Stamped with today, the event would age all the rest away.
  const isReplayed = view && Date.now() / 1000 - view.clock > 7 * 86_400;
  const marks = [performance.now()];
  await post(topic, messages.map((it) => (isReplayed ? { ...it, time: view.clock + 1 } : it)));
  marks.push(performance.now());
  while (!(await applied(before))) {
    const waited = performance.now() - marks[0];
    if (waited > PATIENCE_MS || (waited > 1000 && isHopeless())) return null;
    await new Promise((wake) => setTimeout(wake, Math.max(POLL_MS, waited / 25)));
  }
  marks.push(performance.now());
  const response = await recommend(user);
  marks.push(performance.now());
  return { response, legs: marks.slice(1).map((mark, i) => mark - marks[i]) };
}
