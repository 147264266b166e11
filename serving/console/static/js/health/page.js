// The pipeline's health over time.

import { fill, h } from "../dom.js";
import { brief, duration, percent, whole } from "../format.js";
import { page, segments } from "../parts.js";
import { onPulse, pulse, takePulse } from "../pulse.js";
import { failed, loading } from "../states.js";
import { chart } from "./chart.js";

const SPANS = [[300, "5 min"], [900, "15 min"], [3600, "1 hour"]];
const SHORTEST_SPAN = 60;
// `least` is the lowest top of the scale, so that a quiet line looks quiet.
const CHARTS = [
  { title: "Throughput", about: "Applied by the stream, each second.", format: brief, least: 2,
    series: [["events", "events", "--accent"], ["feedback", "feedback", "--violet"]] },
  { title: "Freshness", about: "From an event's arrival in Kafka until it is in Redis.", format: duration, least: 0.1, idle: "No events",
    series: [["freshness_p50", "median", "--accent"], ["freshness_p99", "p99", "--amber"]] },
  { title: "Lag", about: "In Kafka, and not yet in Redis.", format: brief, least: 10,
    series: [["lag", "records", "--blue"]] },
  { title: "Requests", about: "Answered by this worker, each second.", format: brief, least: 2,
    series: [["requests", "answered", "--blue"], ["errors", "errors", "--bad"]] },
  { title: "Latency", about: "This worker's time to answer a request.", format: duration, least: 0.002, idle: "No requests",
    series: [["latency_p50", "median", "--accent"], ["latency_p99", "p99", "--amber"]] },
  { title: "Fallbacks", about: "Answers made without the user's interest: new users, or Redis away.", format: (share) => percent(share, 0), least: 0.1, idle: "No requests",
    series: [["fallback_share", "of answers", "--amber"]] },
  { title: "Dead letters", about: "Lines that the stream could not use. `freshrank dead-letters list` says why.", format: whole, least: 2,
    series: [["dead_letters", "in all", "--bad"]] },
  { title: "Click rate", about: "Clicks for each impression that the stream applied, over a minute.", format: (share) => percent(share, 1), least: 0.02, idle: "No impressions",
    series: [["click_rate", "of impressions", "--violet"]] },
];

export function health(_, signal) {
  const charts = CHARTS.map(chart), grid = h("div.charts", null, charts.map((it) => it.element));
  const body = h("div");
  let span = SPANS[0][0];

  function draw() {
    const { samples, status, error } = pulse;
    if (error && (error.needsKey || !samples.length)) return fill(body, h("div.card", null, failed(error, takePulse)));
    if (!status) return fill(body, loading(8));
    if (!grid.isConnected) fill(body, grid);
    const end = samples.at(-1)?.time ?? Date.now() / 1000;
    const shown = samples.filter((it) => it.time >= end - span);
    const start = Math.min(shown[0]?.time ?? end, end - SHORTEST_SPAN);
    charts.forEach((it) => it.show(shown, start, end));
  }
  const onspan = (seconds) => {
    span = seconds;
    draw();
  };
  onPulse(draw, signal);
  draw();
  return page("Pipeline health", "The worker keeps the last hour. Point at a chart, or use the arrow keys in it, to read a moment.",
    segments("Time span", SPANS, span, onspan), body);
}
