import { svg } from "./dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  alert: "M12 4 21.5 20h-19zM12 10v4.5M12 17.3v.1",
  back: "M8 5 4 9l4 4M4 9h10.5a5.5 5.5 0 0 1 0 11H9",
  bag: "M5 8h14l1 12.5H4zM8.5 11V7a3.5 3.5 0 0 1 7 0v4",
  bolt: "M13.5 2.5 5 13.5h6l-.5 8L19 10.5h-6z",
  cart: `M2.5 4h3l2.5 11.5h10.5L21 7.5H6.5${ring(9, 19.5, 1)}${ring(17.5, 19.5, 1)}`,
  check: "m5 12.5 4.5 4.5L19 7.5",
  close: "m6.5 6.5 11 11m0-11-11 11",
  eye: `M2 12c5-9 15-9 20 0-5 9-15 9-20 0z${ring(12, 12, 2.8)}`,
  flask: "M8.5 3.5h7M10 3.5v6l-5.5 11h15L14 9.5v-6M7.2 15h9.6",
  heart: "M12 20C-3 11 6 .5 12 7.5 18 .5 27 11 12 20z",
  info: `${ring(12, 12, 9)}M12 11v5.5M12 7.7v.1`,
  key: `${ring(8, 15.5, 4.5)}M11.3 12.3 20 3.5M16.5 7l3 3`,
  plus: "M12 5v14M5 12h14",
  pointer: "m5 4 15 6.5-6.5 2.5-2.5 7z",
  search: `${ring(10.5, 10.5, 6.5)}M15.5 15.5l5 5`,
  user: `${ring(12, 8, 4)}M4.5 20.5c1-7.5 14-7.5 15 0`,
  why: "M4 6.5h16M4 12h11M4 17.5h6",
};

export function icon(name) {
  return svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
