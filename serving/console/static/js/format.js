// Numbers and times as people read them. What is unknown is a dash.

const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null || value === undefined ? "–" : format(value).replace("-", "−"));
};
const places = (digits) => ({ minimumFractionDigits: digits, maximumFractionDigits: digits });

export const whole = formatter(places(0));
export const brief = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const fixed = (value, digits) => formatter(places(digits))(value);
export const signed = (value, digits) => formatter({ ...places(digits), signDisplay: "exceptZero" })(value);
export const percent = (value, digits = 2) => formatter({ style: "percent", ...places(digits) })(value);
export const change = formatter({ style: "percent", ...places(1), signDisplay: "exceptZero" });
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  if (seconds < 0.9995) return `${brief(seconds * 1000)} ms`; // any more would round to "1K ms"
  if (seconds < 120) return `${brief(seconds)} s`;
  return seconds < 7200 ? `${whole(seconds / 60)} min` : `${whole(seconds / 3600)} h`;
}

export const clockTime = (seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB");
export const dateTime = (when) => new Date(when).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
