// The tables of the gangs that wait and of those that run.
import { setting } from "./address.js";
import { counted, h } from "./dom.js";
import { duration, expected, size } from "./words.js";

const FIRST_ROWS = 50;
const MORE_ROWS = 200;
const EXACT_POSITIONS = 20; // beyond this, a Gang stores a round number

export function queueTable(view) {
  const headers = ["#", "Gang", "Team", "Size", "Waited", "Expected start", "Reason"];
  return table(view, view.queue, headers, "No gang is waiting.", (name, gang) => [
    h("td", {}, position(gang)),
    h("td", { class: "wide" }, view.link(name)),
    h("td", {}, view.teamLink(gang.team)),
    h("td", {}, size(gang)),
    h("td", {}, gang.since != null && duration(view.now - gang.since)),
    h("td", {}, expected(gang.expectedStart, view.now, "any moment")),
    h("td", { title: gang.message }, gang.reason || gang.phase),
  ]);
}

export function runningTable(view) {
  const headers = ["Gang", "Team", "Size", "Spread", "Expected end", "Phase"];
  return table(view, view.running, headers, "No gang is running.", (name, gang) => [
    h("td", { class: "wide" }, view.link(name)),
    h("td", {}, view.teamLink(gang.team)),
    h("td", {}, size(gang)),
    h("td", {}, gang.spread),
    h("td", {}, expected(gang.endsAt, view.now, "overdue")),
    h("td", { title: gang.message, class: gang.phase === "Degraded" && "warning" }, gang.phase),
  ]);
}

export function position(gang) {
  return gang.position == null ? "–" : `${gang.position > EXACT_POSITIONS ? "≤ " : ""}${gang.position}`;
}

function table(view, gangs, headers, whenEmpty, cells) {
  if (!gangs.length) return h("p", { class: "note" }, view.words.length ? "None matches the search." : whenEmpty);
  const row = ([name, gang]) => h("tr", { "data-key": name, class: view.isChosen("gang", name) && "chosen" }, cells(name, gang));
  const most = Math.max(Number(setting("rows")) || 0, FIRST_ROWS);
  const more = gangs.length - most;
  return [
    h("table", {},
      h("thead", {}, h("tr", {}, headers.map((header) => h("th", { scope: "col" }, header)))),
      h("tbody", {}, gangs.slice(0, most).map(row))),
    more > 0 && h("p", { class: "note" }, `And ${counted(more, "more gang")}. `, h("button", { "data-rows": most + MORE_ROWS }, "Show more")),
  ];
}
