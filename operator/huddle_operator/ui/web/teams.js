// Each team's use of its main resource, against its guarantee.
import { counted, figure, h } from "./dom.js";

const MOST_TEAMS = 100;

export function teamList(view) {
  const note = (text) => h("p", { class: "note" }, text);
  const all = view.store.page.get("teams");
  if (view.isHidden("teams")) return note("You may not list Teams.");
  if (!all.length) return note("There is no Team, so all gangs share one queue.");
  if (!view.teams.length) return note("None matches the search.");
  const depths = new Map();
  const scales = new Map(); // by resource, so that the bars of all teams can be compared
  for (const { name, parent, resources: [use] } of all) {
    depths.set(name, depths.has(parent) ? depths.get(parent) + 1 : 0);
    if (use) scales.set(use.name, Math.max(scales.get(use.name) ?? 1, 1.05 * use.used, 1.05 * use.guarantee));
  }
  const key = (classes, words) => [h("span", { class: `key ${classes}` }), words];
  return [
    view.teams.slice(0, MOST_TEAMS).map((team) => teamRow(view, team, depths.get(team.name), scales)),
    view.teams.length > MOST_TEAMS && note(`And ${view.teams.length - MOST_TEAMS} more. Search to find one.`),
    h("small", {}, key("", "within guarantee"), key("striped", "borrowed"), key("tick", "guarantee")),
  ];
}

/** Return an amount of a resource. One that is very large can only be bytes. */
export function amount(number) {
  return number >= 2 ** 27 ? `${+(number / 2 ** 30).toFixed(1)}Gi` : figure(number);
}

function teamRow(view, team, depth, scales) {
  const [use] = team.resources;
  const colour = view.byTeam ? view.store.teamMarks.of(team.name).colour : "accent";
  const notes = [
    use?.borrowed > 0 && `borrows ${amount(use.borrowed)}`,
    use?.used < use?.guarantee && `${amount(use.guarantee - use.used)} of its guarantee unused`,
    use?.limit != null && `limit ${amount(use.limit)}`,
    team.waitingGangs > 0 && `${counted(team.waitingGangs, "gang")} waiting`,
  ];
  const classes = `team${view.isChosen("team", team.name) ? " chosen" : ""}`;
  return h("div", { class: classes, "data-key": team.name, style: `--depth: ${depth}; --colour: var(--${colour})` },
    h("div", { class: "line" },
      h("strong", {}, view.teamLink(team.name)),
      use && h("span", { title: use.name }, amount(use.used), h("small", {}, ` used, ${amount(use.guarantee)} guaranteed`))),
    use && bar(use, scales.get(use.name)),
    h("small", {}, notes.filter(Boolean).join(" · ")),
    team.problems.map((problem) => h("p", { class: "warning" }, `Problem: ${problem}`)));
}

function bar({ used, borrowed, guarantee }, scale) {
  const percent = (number) => `${(100 * number) / scale}%`;
  return h("div", { class: "bar", "aria-hidden": "true" },
    h("i", { style: `width: ${percent(used - borrowed)}` }),
    h("i", { class: "striped", style: `width: ${percent(borrowed)}` }),
    guarantee > 0 && h("b", { style: `left: ${percent(guarantee)}` }));
}
