// Small pieces that every page uses.

import { fill, h } from "./dom.js";
import { icon } from "./icons.js";

/** The server writes commands and settings between backticks. */
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? h("code", null, part) : part));

export const badge = (text, tone = "", title = null) => h(`span.badge.${tone}`, { title }, text);

export function notice(tone, heading, text = "") {
  const symbol = icon({ good: "check", warn: "alert", bad: "alert" }[tone] ?? "info");
  return h(`div.notice.${tone}`, null, symbol, h("span", null, h("b", null, heading), " ", prose(text)));
}

export const page = (title, text, action, ...body) =>
  h("div.page", null, h("header", null, h("div", null, h("h1", null, title), h("p", null, text)), action), body);

export const facts = (pairs) =>
  h("dl.facts", null, pairs.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))));

export const tool = (symbol, label, attributes) =>
  h("button.tool", { type: "button", title: label, "aria-label": label, ...attributes }, symbol);

/** One choice among `options`, which are pairs of a value and its label. */
export function segments(label, options, chosen, onchange) {
  const group = h("div.segments", { role: "group", "aria-label": label });
  const show = (current) =>
    fill(group, options.map(([value, text]) => {
      const onclick = () => {
        show(value);
        onchange(value);
      };
      return h("button", { "aria-pressed": String(value === current), "data-focus": text, onclick }, text);
    }));
  return show(chosen);
}

/** `columns` are pairs of a heading and its class. The first names the row. */
export function table(columns, rows) {
  const cell = (content, i) => {
    const [label, kind = ""] = columns[i];
    return i ? h(`td.${kind}`, { "data-label": label }, content) : h("th", { scope: "row" }, content);
  };
  return h("table", null,
    h("thead", null, h("tr", null, columns.map(([label, kind = ""]) => h(`th.${kind}`, { scope: "col" }, label)))),
    h("tbody", null, rows.map((row) => h("tr", null, row.map(cell)))));
}

/** Opens a modal dialog that removes itself when it closes. */
export function modal(kind, label, ...content) {
  const dialog = h(`dialog.${kind}`, { "aria-label": label, onclose: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Resolves to whether the person agreed. */
export function ask(title, action, ...content) {
  const cancel = h("button.button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div.buttons", null, cancel, h("button.button.primary", { value: "yes" }, action));
  const dialog = modal("", title, h("form", { method: "dialog" }, h("h2", null, title), content, buttons));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}
