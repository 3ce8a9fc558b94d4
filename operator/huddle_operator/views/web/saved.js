// Shows the map in a file that `--html` has written. Pointing at a holder in the legend dims the others.
import { patch } from "./dom.js";
import { legend } from "./legend.js";
import { ClusterMap } from "./map.js";
import { Marks } from "./marks.js";

const data = JSON.parse(document.getElementById("data").textContent);
const nodes = new Map(Object.entries(data.nodes));
const holders = Object.entries(data.holders).sort(([, a], [, b]) => b.planned - a.planned || b.amount - a.amount);
const marks = new Marks();
const list = document.getElementById("legend");
let chosen = []; // the holders of the node that was last clicked

const map = new ClusterMap(document.getElementById("map"), (name) => {
  const its = [...nodes.get(name).bars.map(([holder]) => holder), ...nodes.get(name).keptFor];
  chosen = String(its) === String(chosen) ? [] : its;
  show(chosen);
});

function show(names) {
  const lit = names.length ? { holders: new Set(names), nodes: new Set() } : null;
  map.draw({ tree: data.tree, nodes, markOf: (name) => marks.of(name), lit });
}

for (const type of ["mouseover", "focusin"]) {
  list.addEventListener(type, ({ target }) => {
    const entry = target.closest("[data-holder]");
    show(entry ? [entry.dataset.holder] : chosen);
  });
}
for (const type of ["mouseleave", "focusout"]) list.addEventListener(type, () => show(chosen));

marks.keep(holders.map(([name]) => name));
patch(list, legend(holders.map(([name, { amount }]) => ({ name, amount, mark: marks.of(name) })), data));
show(chosen);
