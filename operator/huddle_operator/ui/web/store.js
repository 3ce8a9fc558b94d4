// The page's copy of the overview. It asks the server each second for the rows that have changed.
import { Marks } from "./marks.js";

const POLL_MS = 1000;
const PATIENCE_MS = 8000;
const TABLES = ["nodes", "holders", "gangs", "reservations", "page"]; // see ui/overview.py

export class Store {
  gangMarks = new Marks();
  teamMarks = new Marks();
  outage = null; // why the data is stale: `since` and `cause`
  server = "";
  operator = "unknown"; // see ui/pulse.py
  #version = "";
  #skew = 0; // how far the server's clock is ahead of the browser's
  #heard = Date.now() / 1000;

  constructor() {
    for (const table of TABLES) this[table] = new Map();
  }

  /** The present, or the moment at which the data went stale, so that nothing seems to move on after that. */
  get now() {
    return this.outage?.since ?? Date.now() / 1000 + this.#skew;
  }

  /** Poll for ever, except while the tab is hidden. `onUpdate` is told whether any row has changed. */
  async follow(onUpdate) {
    for (;;) {
      const before = this.#version;
      try {
        this.apply(await getJson(`api/update?since=${before}`, PATIENCE_MS));
      } catch {
        const cause = "this page has lost its server; is `huddle ui` still running?";
        this.outage = { since: this.outage?.since ?? this.#heard, cause };
      }
      queueMicrotask(() => onUpdate(this.#version !== before)); // an error in drawing must not end the polling
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
  }

  apply({ version, whole, rows, now, server, outage, operator }) {
    const starting = whole && !rows.page; // a new server has yet to read the cluster, so any rows here are old
    if (starting && this.page.size) {
      outage = { since: this.outage?.since ?? this.#heard, cause: outage?.cause ?? "huddle ui is still reading the cluster" };
    }
    [this.#skew, this.#heard] = [now - Date.now() / 1000, now];
    [this.server, this.outage, this.operator] = [server, outage, operator];
    if (version === this.#version || starting) return;
    this.#version = version;
    for (const table of TABLES) {
      if (whole) this[table].clear();
      for (const [name, row] of Object.entries(rows[table] ?? {})) {
        if (row === null) this[table].delete(name);
        else this[table].set(name, row);
      }
    }
    const members = [...this.holders, ...this.gangs];
    this.gangMarks.keep([...members.map(([name]) => name), ...this.reservations.keys()]);
    const teams = [...this.page.get("teams").map((team) => team.name), ...members.map(([, each]) => each.team)];
    this.teamMarks.keep(teams.filter(Boolean));
  }
}

export async function getJson(path, milliseconds) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(milliseconds) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}
