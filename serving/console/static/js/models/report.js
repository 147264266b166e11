// A version's training report, which is a web page of its own.

import { get } from "../api.js";
import { h } from "../dom.js";
import { modal } from "../parts.js";
import { empty, loader } from "../states.js";

/** The frame can run no script and fetch nothing. Unlike this page, it may style itself. */
function framed(page, title) {
  const onload = ({ target }) => (target.contentDocument.documentElement.innerHTML = page);
  return h("iframe", { src: "console/frame.html", sandbox: "allow-same-origin", title, onload });
}

export function showReport(version) {
  const title = `Training report of ${version}`, body = h("div");
  const close = h("button.button", { onclick: () => dialog.close() }, "Close");
  const dialog = modal("report", title, h("header", null, h("h2", null, title), close), body);
  loader(body, () => get("models/report", { version }), ({ page }) =>
    (page ? framed(page, title) : empty("info", "No report", "This version was published without one.")))();
}
