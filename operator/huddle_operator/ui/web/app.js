// Joins the parts of the page: draws them from the store and the address, and handles the controls.
import { addressWith, chosen, following, linkTo, setting } from "./address.js";
import { Answers } from "./answers.js";
import { details, firstInQueue } from "./details.js";
import { figure, h, patch } from "./dom.js";
import { queueTable, runningTable } from "./gangs.js";
import { ClusterMap } from "./map.js";
import { Store } from "./store.js";
import { teamList } from "./teams.js";
import { timeline } from "./timeline.js";
import { mapLegend, totals } from "./totals.js";
import { View } from "./view.js";
import { clockTime, sentence } from "./words.js";

const CARDS = { totals, queue: queueTable, timeline, running: runningTable, teams: teamList };
const REDRAW_MS = 5000; // with no change, as waits grow and the timeline moves
const NO_OPERATOR = [
  "Huddle's operator is not running: ",
  "no gang is placed, and the queue and its expected starts are out of date. `huddle doctor` says what to mend.",
];
const HIDDEN_OPERATOR = "You may not read the operator's Lease, so this page cannot tell whether the operator is running.";

const $ = (id) => document.getElementById(id);
const store = new Store();
const answers = new Answers(() => drawDetails(new View(store)));
const map = new ClusterMap($("map"), chooseOnMap);
let drawnAt = -Infinity;
let opener; // the element from which the details were opened

function onUpdate(changed) {
  const first = $("columns").hidden;
  drawFreshness();
  if (changed || performance.now() - drawnAt > REDRAW_MS) draw();
  else if (store.page.size) drawDetails(new View(store));
  if (first && changed) map.reveal();
}

function drawFreshness() {
  const { outage, page } = store;
  const warning = outage ? "Stale" : store.operator === "down" && "No operator";
  const status = warning || (page.size ? "Live" : "Connecting");
  patch($("freshness"), status);
  $("freshness").className = warning ? "stale" : status.toLowerCase();
  $("stale").hidden = !warning;
  document.title = warning ? `${warning} · Huddle` : "Huddle";
  if (!warning) return;
  const now = Date.now() / 1000;
  const [lead, cause] = outage ? [`Not updated since ${clockTime(outage.since, now)}: `, outage.cause] : NO_OPERATOR;
  patch($("stale"), h("strong", {}, lead), sentence(cause, now));
}

function draw() {
  for (const select of document.querySelectorAll("[data-setting]")) select.value = setting(select.dataset.setting);
  if ($("search").value !== setting("q")) $("search").value = setting("q");
  if (!store.page.size) return;
  const view = new View(store);
  const hidden = [...store.page.get("hidden").words, ...(store.operator === "hidden" ? [HIDDEN_OPERATOR] : [])];
  drawnAt = performance.now();
  $("loading").hidden = true;
  $("columns").hidden = false;
  $("hidden").hidden = !hidden.length;
  patch($("hidden"), hidden.join(" "));
  patch($("source"), `Read-only, with your credentials, from ${store.server}`);
  patch($("found"), view.words.length > 0 && `${figure(view.found().length)} found`);
  for (const [id, card] of Object.entries(CARDS)) patch($(id), card(view));
  drawDetails(view);
  drawMap(view);
}

function drawMap(view) {
  const drawn = store.page.get("map");
  const absence = !drawn ? "You may not list nodes, so there is no map. Choose a running gang to see its nodes."
    : !store.nodes.size ? "The cluster has no nodes." : "";
  $("map").hidden = Boolean(absence);
  patch($("legend"), absence ? h("p", { class: "note" }, absence) : mapLegend(view));
  if (!absence) map.draw({ tree: drawn.tree, nodes: store.nodes, markOf: view.markOf, lit: view.lit(), size: setting("size") });
}

function drawDetails(view) {
  const { kind, name } = view.chosen ?? {};
  const answer = kind === "gang" ? answers.about(name, store.gangs.get(name)) : null;
  $("details").hidden = !kind;
  $("next").hidden = Boolean(kind);
  patch($("next"), !kind && firstInQueue(view));
  patch($("details"), kind && details(view, answer));
}

/** Go to an address of this page. The browser would scroll to the top for an empty one, so it is not asked to. */
function go(address, { replace = false } = {}) {
  if (address !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", address);
  draw();
}

/** Open or close the details. The keyboard's focus goes into them, and afterwards back to where it was. */
function choose(link, { focus }) {
  const inside = $("details").contains(document.activeElement);
  if (!inside) opener = document.activeElement;
  go(following(link));
  map.reveal();
  $("details").parentElement.scrollTop = 0;
  if (chosen() && (focus || inside)) $("details").focus({ preventScroll: true });
  else if (inside) opener?.focus({ preventScroll: true });
}

/** Choose the node's only user. If it has none or several, or if that one is chosen already, choose the node. */
function chooseOnMap(name) {
  const { bars } = store.nodes.get(name);
  const view = new View(store);
  const holder = bars.length === 1 && bars[0][0];
  const subject = holder && (view.byTeam ? ["team", store.holders.get(holder).team] : ["gang", holder]);
  opener = document.activeElement;
  go(following(subject && !view.isChosen(...subject) ? linkTo(...subject) : linkTo("node", name)));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  const section = $(event.target.dataset.jump);
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    choose(link.getAttribute("href"), { focus: event.detail === 0 });
  } else if (event.target.dataset.rows) {
    go(addressWith({ rows: event.target.dataset.rows }), { replace: true });
  } else if (section) {
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  }
});

document.addEventListener("keydown", (event) => {
  const searching = event.target === $("search");
  if (event.key === "/" && !searching && !(event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("search").select();
    $("search").focus();
  } else if (event.key === "Enter" && searching && store.page.size) {
    const [first] = new View(store).found();
    if (first) choose(linkTo(...first), { focus: true });
  } else if (event.key === "Escape") {
    event.preventDefault();
    if (chosen()) choose(linkTo(), { focus: false });
    else go(addressWith({ q: "" }));
  }
});

document.addEventListener("change", ({ target }) => {
  if (target.dataset.setting) go(addressWith({ [target.dataset.setting]: target.value }));
});

$("search").addEventListener("input", ({ target }) => {
  history.replaceState(null, "", following(linkTo())); // or what is chosen would hide the matches on the map
  go(addressWith({ q: target.value }), { replace: true });
  map.reveal();
});

$("theme").addEventListener("change", ({ target }) => {
  document.documentElement.dataset.theme = target.value;
  localStorage.setItem("theme", target.value);
});

addEventListener("hashchange", () => {
  draw();
  map.reveal();
});

store.follow(onUpdate);
document.documentElement.dataset.theme = $("theme").value = localStorage.getItem("theme") ?? "";
