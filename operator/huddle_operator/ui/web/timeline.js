// Holds, reservations and maintenance windows, each on a lane that runs from now into the future.
import { setting } from "./address.js";
import { counted, h } from "./dom.js";
import { clockTime } from "./words.js";

const MOST_LANES = 50;
const MINUTES = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440]; // between the marks of the axis
const LONGEST = 366 * 86400;

export function timeline(view) {
  const { now } = view;
  const lanes = [...holds(view), ...windows(view)];
  const hidden = view.isHidden("reservations") && h("p", { class: "note" }, "You may not list reservations or maintenance windows.");
  if (!lanes.length) {
    const empty = view.words.length ? "None matches the search." : `No nodes are held${hidden ? " for the gangs that you can see" : ", reserved or due for maintenance"}.`;
    return [h("p", { class: "note" }, empty), hidden];
  }
  const shown = lanes.slice(0, MOST_LANES);
  const times = shown.flatMap((lane) => lane.spans.flatMap(({ start, end }) => [start, end])).filter(Number.isFinite);
  const wanted = Number(setting("span")) || 1.04 * (Math.max(...times) - now);
  const length = Math.min(Math.max(wanted, 600), LONGEST);
  const percent = (time) => +(100 * Math.min(Math.max((time - now) / length, 0), 1)).toFixed(1);
  const span = ({ start, end, kind, words, colour = "dimmed" }) =>
    h("span", { class: `span ${kind}`, title: words, style: `left: ${percent(start)}%; right: ${100 - percent(end)}%; --colour: var(--${colour})` }, words);
  const lane = ({ name, kind, what, spans }) =>
    h("div", { class: `lane${view.isChosen(kind, name) ? " chosen" : ""}`, "data-key": name },
      h("div", {}, view.link(name), h("small", {}, what)),
      h("div", { class: "track" }, spans.map(span)));
  const marks = ticks(now, length).map((time) => h("small", { style: `left: ${percent(time)}%` }, clockTime(time, now)));
  return [
    h("div", { class: "lane axis", "aria-hidden": "true" }, h("div", {}), h("div", { class: "track" }, h("small", {}, "now"), marks)),
    shown.map(lane),
    lanes.length > MOST_LANES && h("p", { class: "note" }, `And ${lanes.length - MOST_LANES} more. Search to find one.`),
    hidden,
  ];
}

/** Return when a reservation or a maintenance window is open, in words. */
export function period({ start, end }, now) {
  if (start > now) return end ? `${clockTime(start, now)} to ${clockTime(end, now)}` : `from ${clockTime(start, now)}, with no end`;
  return end ? `until ${clockTime(end, now)}` : "with no end";
}

function holds(view) {
  return view.queue.filter(([, gang]) => gang.heldNodes.length).map(([name, gang]) => {
    const start = gang.expectedStart ?? Infinity;
    const hold = { kind: "hold", start: view.now, end: start, words: gang.expectedStart ? "held" : "held until it starts" };
    const words = `to run from ${clockTime(start, view.now)}`;
    const run = { kind: "run", start, end: start + (gang.duration ?? Infinity), words, colour: view.markOf(name).colour };
    return { name, kind: "gang", what: `hold, ${counted(gang.heldNodes.length, "node")}`, spans: gang.expectedStart ? [hold, run] : [hold] };
  });
}

function windows(view) {
  const open = view.reservations.filter(([, each]) => (each.end ?? Infinity) > view.now);
  return open.sort(([x, a], [y, b]) => a.start - b.start || (x < y ? -1 : 1)).map(([name, each]) => {
    const kind = each.maintenance ? "maintenance" : "reservation";
    const words = `${each.maintenance ? "" : `for ${each.namespaces.join(", ")} `}${period(each, view.now)}`;
    const span = { kind, start: each.start ?? view.now, end: each.end ?? Infinity, words, colour: view.markOf(name).colour };
    const size = each.nodes.length ? counted(each.nodes.length, "node") : (each.phase || "Pending").toLowerCase();
    return { name, kind: "reservation", what: `${kind}, ${size}`, spans: each.nodes.length ? [span] : [] };
  });
}

/** Return a few round times in the reader's zone, clear of both ends of the axis. */
function ticks(now, length) {
  const step = 60 * (MINUTES.find((minutes) => 60 * minutes >= length / 6) ?? 1440 * Math.ceil(length / 5 / 86400));
  const zone = 60 * new Date(now * 1000).getTimezoneOffset();
  const times = [];
  for (let time = Math.ceil((now - zone + length / 14) / step) * step + zone; time < now + 0.92 * length; time += step) times.push(time);
  return times;
}
