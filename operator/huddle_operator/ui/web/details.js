// The panel about the gang, team, node or reservation that is chosen.
import { linkTo } from "./address.js";
import { counted, h } from "./dom.js";
import { position } from "./gangs.js";
import { amount } from "./teams.js";
import { period } from "./timeline.js";
import { isRunning } from "./view.js";
import { clockTime, duration, expected, listed, sentence, size, teamName } from "./words.js";

const MOST_ITEMS = 12;
const MOST_NODES = 32;
const HEADINGS = { Waiting: "Why it waits", Degraded: "What is wrong" };

/** `answer` is the server's explanation and history of the chosen gang, once they have come. */
export function details(view, answer) {
  const { kind, name } = view.chosen;
  const body = { gang, team, node, reservation }[kind](view, name, answer);
  return h("div", { "data-key": `${kind} ${name}` },
    h("div", { class: "heading" },
      h("h2", {}, kind === "team" ? teamName(name) : name),
      h("a", { class: "close", href: linkTo(), "aria-label": "Close the details", "aria-keyshortcuts": "Escape" }, "×")),
    body ?? note(`There is no such ${kind} now, or it is hidden from you.`));
}

/** Return what stands in place of the details while nothing is chosen: why the first gang in the queue waits. */
export function firstInQueue(view) {
  const [name, row] = view.queue[0] ?? [];
  return [
    row && [
      h("div", { class: "heading" }, h("h2", {}, "First in the queue")),
      view.link(name),
      items(row.message.split("; "), (text) => sentence(text, view.now), "sentences"),
    ],
    note("Choose any gang, node or team to see more."),
  ];
}

function gang(view, name, answer) {
  const row = view.store.gangs.get(name);
  const holder = view.store.holders.get(name);
  const about = row ? standing(view, row, answer?.account)
    : holder ? note(`Huddle did not place these pods. They use ${counted(holder.amount, view.store.page.get("map").unit)}.`)
    : note("There is no such gang now. It may have ended, or be hidden from you.");
  const why = row && (answer?.account ? explanation(view, row, answer.account) : part("Status", h("p", {}, sentence(row.message, view.now))));
  return [about, why, answer?.error && note(`No explanation: ${answer.error}`), answer?.history && history(view, answer.history)];
}

function standing(view, row, account) {
  const waits = !isRunning(row);
  return [
    h("p", {}, state(row.phase), row.reason),
    facts([
      ["Team", view.teamLink(row.team)],
      ["Size", size(row)],
      ["Rules", account?.rules.join("; ")],
      ["Priority", account?.priority || null],
      ["In the queue", waits && `${row.position ? `number ${position(row)}, ` : ""}for ${duration(view.now - (row.since ?? view.now))}`],
      ["Expected start", waits && expected(row.expectedStart, view.now, "any moment")],
      ["Expected end", !waits && expected(row.endsAt, view.now, "overdue")],
      ["Held nodes", listed(row.heldNodes, 3)],
    ]),
  ];
}

function explanation(view, row, account) {
  const sentences = (texts) => items(texts, (text) => sentence(text, view.now), "sentences");
  const blocker = ({ namespace, name, state, endsAt }) => [
    view.link(`${namespace}/${name}`), " ",
    h("small", {}, state, endsAt && `, until ${clockTime(Date.parse(endsAt) / 1000, view.now)}`),
  ];
  return [
    part(HEADINGS[account.state] ?? (isRunning(row) ? "Why it is here" : "Where it would go now"), sentences(account.why)),
    part("In its way", items(account.blockers, blocker)),
    part("What would let it run", sentences(account.remedies)),
    part("Left to kube-scheduler", sentences(account.unmodelled)),
    part("Nodes, in rank order", nodeList(view, [...new Set(account.pods.map((pod) => pod.node))])),
    account.source === "Gang" && note("This is what Huddle last wrote on the Gang."),
  ];
}

function history(view, { entries, note: remark }) {
  const entry = ({ time, reason, message, warning }) =>
    h("li", {},
      h("small", {}, clockTime(time, view.now)),
      h("div", {}, h("strong", { class: warning && "warning" }, reason), h("small", {}, sentence(message, view.now))));
  return [part("History", entries.length > 0 && h("ol", { class: "history" }, entries.map(entry))), remark && note(remark)];
}

function team(view, name) {
  const row = view.store.page.get("teams").find((each) => each.name === name);
  const family = view.family(name);
  const gangs = [...view.store.gangs].filter(([, each]) => family.has(each.team));
  const links = (test) => items(gangs.filter(([, each]) => test(each)), ([name, each]) => [view.link(name), " ", h("small", {}, size(each))]);
  if (!row && !gangs.length) return null;
  const resource = (use) =>
    part(use.name, facts([
      ["Guarantee", amount(use.guarantee)],
      ["Used", amount(use.used)],
      ["Borrowed", amount(use.borrowed)],
      ["Fair share", amount(use.fairShare)],
      ["Limit", use.limit == null ? "none" : amount(use.limit)],
    ]));
  return [
    row && facts([
      ["Namespaces", listed(row.namespaces, 6)],
      ["Parent", row.parent && view.teamLink(row.parent)],
      ["Weight", row.weight],
      ["Promised", listed(row.domains.map((domain) => domain.name), 6)],
    ]),
    row?.resources.map(resource),
    part("Waiting", links((each) => !isRunning(each))),
    part("Running", links(isRunning)),
  ];
}

function node(view, name) {
  const row = view.store.nodes.get(name);
  return row && [
    h("p", { class: "lines" }, row.text.slice(name.length + 2)),
    part("Used by", items(row.bars, ([holder]) => view.link(holder))),
    part("Kept for", items(row.keptFor, (holder) => view.link(holder))),
  ];
}

function reservation(view, name) {
  const row = view.store.reservations.get(name);
  const occupant = ({ namespace, name, message }) => [view.link(`${namespace}/${name}`), " ", h("small", {}, sentence(message, view.now))];
  return row && [
    h("p", {}, state(row.phase || "Pending"), row.maintenance ? "Maintenance window" : "Reservation"),
    facts([
      ["When", period(row, view.now)],
      ["For", listed(row.namespaces, 6)],
      ["Size", `${counted(row.nodes.length, "node")}, ${row.nodesInUse} in use`],
    ]),
    part("Status", row.message && h("p", {}, sentence(row.message, view.now))),
    part("Will still be there", items(row.remaining, occupant)),
    part("Will be moved", items(row.moving, occupant)),
    part("Nodes", nodeList(view, row.nodes)),
  ];
}

function nodeList(view, names) {
  const link = (name) => (view.store.nodes.has(name) ? h("a", { href: linkTo("node", name) }, name) : name);
  return items(names, link, "flowing", MOST_NODES);
}

function state(phase) {
  return h("span", { class: "state", "data-state": phase }, phase);
}

function note(text) {
  return h("p", { class: "note" }, text);
}

function part(title, body) {
  return body && h("section", { "data-key": title }, h("h3", {}, title), body);
}

function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h("dl", { class: "facts" }, known.map(([label, value]) => [h("dt", {}, label), h("dd", { "data-key": label }, value)]));
}

function items(all, show, classes, most = MOST_ITEMS) {
  const more = all.length - most;
  return all.length > 0 && h("ul", { class: classes },
    all.slice(0, most).map((each) => h("li", {}, show(each))),
    more > 0 && h("li", {}, h("small", {}, `and ${more} more`)));
}
