// Times and the operator's sentences, as the page writes them. Times are Unix seconds, shown in the reader's zone.
import { counted, h } from "./dom.js";

const HOUR = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const TODAY = new Intl.DateTimeFormat(undefined, HOUR);
const OTHER_DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...HOUR });
const CODE_OR_TIME = /(`[^`]+`|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ)/;

export function clockTime(time, now) {
  const date = new Date(time * 1000);
  if (Number.isNaN(date.getTime())) return "never"; // a declared duration may be longer than the calendar
  return (date.toDateString() === new Date(now * 1000).toDateString() ? TODAY : OTHER_DAY).format(date);
}

export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 60) return "under 1 min";
  if (minutes < 60) return `${minutes} min`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return counted(Math.round(minutes / 1440), "day");
}

/** Return a time that is expected, such as `in 4 min, 16:20`. `late` is what to say once it has passed. */
export function expected(time, now, late) {
  if (time == null) return h("small", {}, "not known");
  return [time < now ? late : time < now + 60 ? "within 1 min" : `in ${duration(time - now)}`, " ", h("small", {}, clockTime(time, now))];
}

/** Return a sentence of the operator's, with its times in the reader's zone and its `commands` set apart. */
export function sentence(text, now) {
  return text.split(CODE_OR_TIME).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("`")) return h("code", {}, part.slice(1, -1));
    const time = Date.parse(part) / 1000;
    return Number.isNaN(time) ? part : h("time", { datetime: part, title: part }, clockTime(time, now));
  });
}

export function size({ pods, gpus }) {
  return counted(pods, "pod") + (gpus ? `, ${counted(gpus, "GPU")}` : "");
}

/** Return a team's name. A namespace that no Team selects is a team of its own, called namespace/NAME. */
export function teamName(team) {
  return team.replace(/^namespace\//, "");
}

export function listed(names, most) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}
