// The store as the reader has chosen to see it. Each part of the page is a function of one View.
import { chosen, linkTo, setting } from "./address.js";
import { h } from "./dom.js";
import { markElement } from "./marks.js";
import { teamName } from "./words.js";

const RUNNING = ["Placed", "Bound", "Degraded"];

export class View {
  constructor(store) {
    this.store = store;
    this.now = store.now;
    this.chosen = chosen();
    this.byTeam = setting("by") === "team";
    this.words = setting("q").toLowerCase().split(/\s+/).filter(Boolean);
    const gangs = [...store.gangs].filter(([name, gang]) => this.matches(name, gang.team, gang.phase, gang.reason));
    const place = (gang) => gang.position ?? Number.MAX_SAFE_INTEGER;
    this.queue = gangs.filter(([, gang]) => !isRunning(gang));
    this.queue.sort(([x, a], [y, b]) => place(a) - place(b) || a.since - b.since || (x < y ? -1 : 1));
    this.running = gangs.filter(([, gang]) => isRunning(gang));
    this.running.sort(([x, a], [y, b]) => (b.phase === "Degraded") - (a.phase === "Degraded") || b.gpus - a.gpus || (x < y ? -1 : 1));
    this.teams = store.page.get("teams").filter((team) => this.matches(team.name, ...team.namespaces.map((each) => `${each}/`)));
    this.reservations = [...store.reservations].filter(([name, each]) =>
      this.matches(name, each.maintenance ? "maintenance" : "reservation", ...each.namespaces.map((name) => `${name}/`)));
    this.foundNodes = this.words.length ? this.#searchNodes(store.page.get("map")?.tree, "") : [];
  }

  /** Return whether each word of the search is in one of these texts. */
  matches(...texts) {
    if (!this.words.length) return true;
    const all = texts.join(" ").toLowerCase();
    return this.words.every((word) => all.includes(word));
  }

  isChosen(kind, name) {
    return this.chosen?.kind === kind && this.chosen.name === name;
  }

  isHidden(kind) {
    return this.store.page.get("hidden").kinds.includes(kind);
  }

  /** Return the mark of a gang, a pod or a reservation: its own, or that of its team. */
  markOf = (name) => {
    const { gangs, holders, gangMarks, teamMarks } = this.store;
    return this.byTeam ? teamMarks.of((holders.get(name) ?? gangs.get(name))?.team) : gangMarks.of(name);
  };

  /** Return a link to a gang or a pod, whose name has a namespace, or to a reservation. */
  link(name) {
    const cut = name.indexOf("/") + 1;
    return h("a", { class: "name", href: this.linkToHolder(name) },
      markElement(this.markOf(name)),
      h("span", {}, h("span", { class: "namespace" }, name.slice(0, cut)), name.slice(cut)));
  }

  linkToHolder(name) {
    return linkTo(name.includes("/") ? "gang" : "reservation", name);
  }

  teamLink(team) {
    return h("a", { class: "name", href: linkTo("team", team) },
      this.byTeam && markElement(this.store.teamMarks.of(team)), teamName(team));
  }

  /** Return the team with all the teams below it. */
  family(team) {
    const names = new Set([team]);
    for (const name of names) for (const each of this.store.page.get("teams")) if (each.parent === name) names.add(each.name);
    return names;
  }

  /** Return the `holders` and `nodes` for the map to pick out, or null if it should dim nothing. */
  lit() {
    const { holders, gangs, reservations } = this.store;
    const { kind, name } = this.chosen ?? {};
    const sets = (holders, nodes = []) => ({ holders: new Set(holders), nodes: new Set(nodes) });
    const holdersWhere = (test) => [...holders].filter(test).map(([name]) => name);
    if (kind === "node") return sets([], [name]);
    if (kind === "reservation") return sets([name], reservations.get(name)?.nodes);
    if (kind === "gang" && holders.has(name)) return sets([name], gangs.get(name)?.heldNodes);
    if (kind === "team") {
      const family = this.family(name);
      return sets(holdersWhere(([, holder]) => family.has(holder.team)));
    }
    if (!this.words.length) return null;
    const found = holdersWhere(([name, holder]) => this.matches(name, holder.team));
    return sets([...found, ...[...this.running, ...this.queue].map(([name]) => name)], this.foundNodes);
  }

  /** Return the kind and name of all that the search finds, gangs first. */
  found() {
    return [
      ...[...this.queue, ...this.running].map(([name]) => ["gang", name]),
      ...this.teams.map((team) => ["team", team.name]),
      ...this.reservations.map(([name]) => ["reservation", name]),
      ...this.foundNodes.map((name) => ["node", name]),
    ];
  }

  #searchNodes(domain, path) {
    if (domain?.domains) return domain.domains.flatMap((each) => this.#searchNodes(each, `${path} ${each.name}`));
    return domain?.nodes.filter((name) => this.matches(path, name)) ?? [];
  }
}

export function isRunning(gang) {
  return RUNNING.includes(gang.phase);
}
