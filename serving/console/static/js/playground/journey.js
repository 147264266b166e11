// Looks at a user, and follows one of their actions until it shows in their ads.

import { get, post } from "../api.js";
import { describeAds } from "./things.js";

const ADS = 8, POLL_MS = 8, PATIENCE_MS = 20_000;

const recommend = (user) => post("recommend", { user, n: ADS, explain: true });
const stampOf = async (user) => (await get("console/stamp", { user })).stamp;

/** All that the panels show. With Redis away there is no `view`, but there are still ads. */
export async function look(user, response = null) {
  const viewing = get("user", { user }).then((view) => ({ view }), (error) => ({ error }));
  response ??= await recommend(user);
  const { view, error } = await viewing;
  const ad = await describeAds([...response.items.map((it) => it.ad), ...(view?.recall ?? [])]);
  return { user, view, error, response, ad };
}

// An action is a topic and the messages for it, which travel as one record.

export const behave = (user, behavior, thing) => ({ topic: "events", messages: [{ user, behavior, [thing.kind]: thing.id }] });

/** A click counts only beside its impression. Merely showing the list here sends none. */
export const react = ({ user, response }, kind, ad) =>
  ({ topic: "feedback", messages: ["impression", kind].map((kind) => ({ request: response.id, user, ad, kind })) });

/** Gives the new response, and the milliseconds of each leg. Null if the stream has not applied it. */
export async function follow({ user, view }, topic, messages, isHopeless) {
  const before = await stampOf(user);
  // A user from a replayed log lives at its end. Stamped with today, the event would age all the rest away.
  const isReplayed = view && Date.now() / 1000 - view.clock > 7 * 86_400;
  const marks = [performance.now()];
  await post(topic, messages.map((it) => (isReplayed ? { ...it, time: view.clock + 1 } : it)));
  marks.push(performance.now());
  while ((await stampOf(user)) === before) {
    const waited = performance.now() - marks[0];
    if (waited > PATIENCE_MS || (waited > 1000 && isHopeless())) return null;
    await new Promise((wake) => setTimeout(wake, Math.max(POLL_MS, waited / 25)));
  }
  marks.push(performance.now());
  const response = await recommend(user);
  marks.push(performance.now());
  return { response, legs: marks.slice(1).map((mark, i) => mark - marks[i]) };
}
