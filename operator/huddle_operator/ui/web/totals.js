// The cluster's totals, as in `huddle top`, and the legend of the map.
import { linkTo } from "./address.js";
import { figure, h } from "./dom.js";
import { legend } from "./legend.js";
import { isRunning } from "./view.js";
import { teamName } from "./words.js";

export function totals({ store }) {
  const gangs = [...store.gangs.values()];
  const running = gangs.filter(isRunning).length;
  const total = (label, value, more) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, figure(value), more && h("small", {}, ` ${more}`)));
  const counts = [total("Gangs running", running), total("Gangs waiting", gangs.length - running)];
  if (!store.page.get("totals")) return h("dl", { class: "figures" }, counts);
  const { unit, cluster, levels } = store.page.get("totals");
  const grouping = levels.filter((level, depth) => level.domains > 1 && level.domains < levels[depth + 1]?.domains);
  return h("dl", { class: "figures" },
    total(`${unit}s used`, cluster.used, `of ${figure(cluster.total)}`),
    total("Free", cluster.free),
    total("Held", cluster.held),
    cluster.down > 0 && total("Out of service", cluster.down),
    counts,
    grouping.map(({ name, largestGang: { nodes } }) => total(`Most free in one ${name}`, nodes, nodes === 1 ? "node" : "nodes")));
}

export function mapLegend(view) {
  const { holders, page, teamMarks } = view.store;
  const amounts = new Map();
  for (const [name, { team, amount }] of holders) {
    const key = view.byTeam ? team : name;
    if (key) amounts.set(key, (amounts.get(key) ?? 0) + amount);
  }
  const entry = ([name, amount]) =>
    view.byTeam
      ? { name, amount, label: teamName(name), mark: teamMarks.of(name), href: linkTo("team", name) }
      : { name, amount, mark: view.markOf(name), href: view.linkToHolder(name) };
  const entries = [...amounts].sort(([x, a], [y, b]) => b - a || (x < y ? -1 : 1));
  return legend(entries.map(entry), page.get("map"), 8);
}
