// A line chart of samples, with a cursor that the pointer or the arrow keys move.

import { fill, h, svg } from "../dom.js";
import { clockTime } from "../format.js";
import { prose } from "../parts.js";

const LONGEST_STEP = 60; // seconds between two samples, unless the worker was away

/** The lowest round number at or above `value` whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value * 0.999999);
}

/** Where a value lies from 0 to 1, and the ticks. A backlog's peak must not flatten all the rest. */
function scale(values, least) {
  const top = ceiling(Math.max(least, ...values));
  const usual = values.filter(Boolean).sort((a, b) => a - b), median = usual[(usual.length - 1) >> 1];
  if (!(top > 100 * Math.max(median, least))) return { height: (value) => value / top, ticks: [top, top / 2] };
  const height = (value) => Math.log1p(value / least) / Math.log1p(top / least);
  return { height, ticks: [top, 10 ** Math.round(Math.log10(top * least) / 2)], isLog: true };
}

/** The stretches of samples that have a value: a gap is not a zero. */
function stretches(samples, field) {
  const found = [[]];
  for (const sample of samples) {
    if (sample[field] === null || sample.time - found.at(-1).at(-1)?.time > LONGEST_STEP) found.push([]);
    if (sample[field] !== null) found.at(-1).push(sample);
  }
  return found.filter((it) => it.length);
}

export function chart({ title, about, format, least, series, idle = "No samples yet" }) {
  const when = h("small.aside.number"), readings = h("ul.readings");
  let samples = [], start = 0, end = 1, pointed = null; // the time under the cursor

  const point = (time) => {
    pointed = time;
    draw();
  };
  const current = () => (pointed === null
    ? samples.at(-1)
    : samples.reduce((best, it) => (Math.abs(it.time - pointed) < Math.abs(best.time - pointed) ? it : best), samples[0]));
  const plot = h("div.plot", {
    tabindex: 0, role: "group", "aria-label": `${title} over time`,
    onpointermove: ({ clientX }) => {
      const box = plot.getBoundingClientRect();
      point(start + ((end - start) * (clientX - box.left)) / box.width);
    },
    onpointerleave: () => point(null),
    onblur: () => point(null),
    onkeydown: ({ key }) => {
      const next = samples[samples.indexOf(current()) + { ArrowLeft: -1, ArrowRight: 1 }[key]];
      if (next) point(next.time);
    },
  });

  function draw() {
    const values = series.flatMap(([field]) => samples.map((it) => it[field])).filter((it) => it !== null);
    const { height, ticks, isLog } = scale(values, least), sample = current();
    const x = (time) => ((100 * (time - start)) / (end - start)).toFixed(2);
    const y = (value) => (100 - 100 * height(value)).toFixed(2);
    const lines = series.map(([field, , colour], i) => svg("g", { style: { "--series": `var(${colour})` } },
      stretches(samples, field).map((run) => {
        const line = `M${run.map((it) => `${x(it.time)} ${y(it[field])}`).join("L")}h0`;
        return [i === 0 && svg("path.area", { d: `${line}V100H${x(run[0].time)}z` }), svg("path.line", { d: line })];
      })));

    fill(when, sample && pointed !== null ? clockTime(sample.time) : isLog && "Log scale");
    fill(readings, series.map(([field, label, colour]) => h("li.number", { style: { "--series": `var(${colour})` } },
      h("b", null, format(sample?.[field])), h("small", null, label))));
    fill(plot,
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        svg("path.grid", { d: [...ticks, 0].map((value) => `M0 ${y(value)}H100`).join("") }), lines.reverse(),
        sample && pointed !== null && svg("path.cursor", { d: `M${x(sample.time)} 0V100` })),
      ticks.map((value) => h("small.y.number", { style: { top: `${y(value)}%` } }, format(value))),
      h("small.y", { style: { top: "100%" } }, "0"),
      h("small.x.number", { style: { left: "0" } }, clockTime(start)),
      h("small.x.number", { style: { right: "0" } }, clockTime(end)),
      !values.length && h("small.none", null, idle));
  }

  return {
    element: h("section.card.chart", { "aria-label": title },
      h("header", null, h("h2", null, title), when), readings, plot, h("small", null, prose(about))),
    show(...window) {
      [samples, start, end] = window;
      draw();
    },
  };
}
