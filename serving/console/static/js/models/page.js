// Model versions: compare them, read their reports, promote and roll back.

import { get, post } from "../api.js";
import { fill, h } from "../dom.js";
import { dateTime, fixed, signed } from "../format.js";
import { icon } from "../icons.js";
import { ask, badge, notice, page, prose, table } from "../parts.js";
import { onPulse, pulse } from "../pulse.js";
import { loader } from "../states.js";
import { learning } from "./learning.js";
import { showReport } from "./report.js";

// Each with its sign: 1 if more is better.
const METRICS = [["auc", "AUC", 1], ["log_loss", "Log loss", -1], ["recall", "Recall", 1]];
const COLUMNS = [["Version"], ["Trained", "whole"], ...METRICS.map(([, label]) => [label, "number"]), ["", "whole"]];

function metric(version, live, [field, , sign]) {
  // Results on other data would differ for other reasons than the model.
  const comparable = live && version !== live && version.fingerprint === live.fingerprint && version[field] !== null && live[field] !== null;
  const gap = comparable ? version[field] - live[field] : 0;
  return [fixed(version[field], 4), Math.abs(gap) >= 5e-5 && h(gap * sign > 0 ? "small.better" : "small.worse", null, signed(gap, 4))];
}

export function models(_, signal) {
  const outcome = h("div", { role: "status" }), list = h("div");

  async function change(question, action, path, version) {
    if (!(await ask(question, action, h("p", null, "Every worker and streaming job switches within seconds, and drops no request.")))) return;
    fill(outcome, notice("", `Checking ${version} …`));
    try {
      const { version: live } = await post(`models/${path}`, { version });
      fill(outcome, notice("good", `${live} is live.`));
    } catch (error) {
      fill(outcome, notice("bad", "That failed.", error.message));
    }
    refresh();
  }

  function row(it, live) {
    const { version, role } = it, isLive = role === "live";
    const button = (label, onclick, symbol) =>
      h("button.button", { onclick, "aria-label": `${label}: ${version}`, "data-focus": `${label} ${version}` }, symbol, label);
    const switching = role === "previous"
      ? button("Roll back", () => change(`Roll back to ${version}?`, "Roll back", "rollback", version), icon("back"))
      : button("Promote", () => change(`Make ${version} live?`, "Promote", "promote", version));
    const about = [it.predicts_clicks ? "Click model" : "No click model", `data ${it.fingerprint?.slice(0, 8)}`, it.simulated && "simulated"];
    return [
      h("span.buttons", null, version, role && badge(isLive ? "Live" : "Previous", isLive ? "good.lamp" : "")),
      it.error ? h("span.worse", null, prose(it.error)) : [dateTime(it.created), h("small", null, about.filter(Boolean).join(" · "))],
      ...METRICS.map((each) => metric(it, live, each)),
      !it.error && h("span.buttons", null, !isLive && switching, button("Report", () => showReport(version))),
    ];
  }

  const refresh = loader(list, () => get("models"), (versions) =>
    table(COLUMNS, versions.map((it) => row(it, versions.find(({ role }) => role === "live")))));
  // Listing reads every version's manifest, so it waits for a reason, or for some time.
  let looks = 0, model = pulse.status?.model;
  onPulse(() => {
    if (++looks % 6 === 0 || model !== pulse.status?.model) refresh();
    model = pulse.status?.model;
  }, signal);
  refresh();
  return page("Models", prose("Each run of `freshrank train` adds a version. It goes live by itself unless the live one did better on validation."), null,
    learning(signal),
    h("section.card", { "aria-label": "Versions" },
      h("header", null, h("h2", null, "Versions"), h("small.aside", null, "Validation results, with the difference from the live version on the same data")),
      outcome, list));
}
