// Draws the map that report/map.py describes. Each node is one element, which is touched only if its look changes.
import { h } from "./dom.js";
import { NO_MARK } from "./marks.js";

const MANY_NODES = 100; // a block with so many is not laid out while it is out of sight
const MOST_SEARCHED = 1500; // nodes, for the one above or below

export class ClusterMap {
  #root;
  #tip = h("div", { id: "tip", role: "tooltip", hidden: "" });
  #tree;
  #cells = new Map(); // by node's name, in the order of the tree
  #looks = new WeakMap(); // how each cell was last painted
  #entry; // the one cell that Tab stops at
  #pointed; // the cell that the tip is about

  /** `onChoose` is called with the name of a node that is clicked, or on which Enter is pressed. */
  constructor(root, onChoose) {
    this.#root = root;
    root.classList.add("map");
    document.body.append(this.#tip);
    const cellOf = (event) => event.target.closest(".node");
    root.addEventListener("mouseover", (event) => this.#point(cellOf(event)));
    root.addEventListener("mouseleave", () => this.#point(null));
    root.addEventListener("focusout", () => this.#point(null));
    root.addEventListener("focusin", (event) => cellOf(event) && this.#enterAt(event.target, true));
    root.addEventListener("click", (event) => cellOf(event) && onChoose(event.target.dataset.node));
    root.addEventListener("keydown", (event) => cellOf(event) && this.#onKey(event, onChoose));
    addEventListener("scroll", () => this.#point(this.#pointed), { capture: true, passive: true });
  }

  /**
   * Bring the map up to date. `nodes` is a Map, and `markOf` gives a holder's mark.
   * With `lit`, all is dimmed but its sets of `holders` and `nodes`.
   */
  draw({ tree, nodes, markOf, lit, size }) {
    if (tree !== this.#tree) this.#build(tree);
    size ||= nodes.size > 1500 ? "small" : nodes.size > 300 ? "medium" : nodes.size > 48 ? "large" : "huge";
    if (this.#root.dataset.size !== size) this.#root.dataset.size = size;
    for (const [name, cell] of this.#cells) {
      this.#paint(cell, lookOf(name, nodes.get(name), markOf, lit, size !== "small"));
    }
    if (this.#pointed) this.#point(this.#pointed);
  }

  /** Scroll the map, but not the page, to the first node that is lit. */
  reveal() {
    const cell = this.#root.querySelector(".lit");
    if (!cell) return;
    const [box, frame] = [cell.getBoundingClientRect(), this.#root.getBoundingClientRect()];
    if (box.top < frame.top || box.bottom > frame.bottom) this.#root.scrollTop += box.top - frame.top - 48;
    if (!this.#root.contains(document.activeElement)) this.#enterAt(cell, false);
  }

  #build(tree) {
    const [old, focused, scrolled] = [this.#cells, document.activeElement, this.#root.scrollTop];
    const cell = (name) => {
      const element = old.get(name) ?? h("div", { role: "button", tabindex: -1, "data-node": name });
      this.#cells.set(name, element);
      return element;
    };
    const box = (domain) => {
      const before = this.#cells.size;
      const inside = contents(domain);
      const classes = this.#cells.size - before >= MANY_NODES ? "outer many" : "outer";
      return h("section", { class: domain.domains ? classes : null }, h("h3", {}, domain.name), inside);
    };
    const contents = ({ domains, nodes }) =>
      domains ? h("div", { class: "domains" }, domains.map(box)) : h("div", { class: "nodes" }, nodes.map(cell));
    this.#tree = tree;
    this.#cells = new Map();
    this.#root.replaceChildren(contents(tree));
    this.#root.scrollTop = scrolled;
    if (!this.#entry?.isConnected && this.#cells.size) this.#enterAt(this.#cells.values().next().value, false);
    if (this.#root.contains(focused)) focused.focus({ preventScroll: true });
  }

  #paint(cell, { classes, fill, tag, text }) {
    const old = this.#looks.get(cell) ?? { fill: "", tag: "" };
    if (old.classes !== classes) cell.className = classes;
    if (old.fill !== fill) cell.style.backgroundImage = fill;
    if (old.tag !== tag) cell.textContent = tag;
    if (old.text !== text) cell.ariaLabel = text;
    this.#looks.set(cell, { classes, fill, tag, text });
  }

  #enterAt(cell, withTip) {
    if (this.#entry) this.#entry.tabIndex = -1;
    this.#entry = cell;
    cell.tabIndex = 0;
    if (withTip) this.#point(cell);
  }

  #onKey(event, onChoose) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const cells = [...this.#cells.values()];
    const index = cells.indexOf(event.target);
    const actions = {
      ArrowLeft: () => cells[index - 1]?.focus(),
      ArrowRight: () => cells[index + 1]?.focus(),
      ArrowUp: () => nearest(event.target, cells.slice(Math.max(index - MOST_SEARCHED, 0), index), -1)?.focus(),
      ArrowDown: () => nearest(event.target, cells.slice(index, index + MOST_SEARCHED), 1)?.focus(),
      Home: () => cells[0].focus(),
      End: () => cells.at(-1).focus(),
      Enter: () => onChoose(event.target.dataset.node),
      " ": () => onChoose(event.target.dataset.node),
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }

  #point(cell) {
    const tip = this.#tip;
    this.#pointed = cell?.isConnected ? cell : null;
    tip.hidden = !this.#pointed;
    if (tip.hidden) return;
    const box = cell.getBoundingClientRect();
    tip.textContent = cell.ariaLabel;
    tip.style.left = "0";
    const below = box.bottom + 6 + tip.offsetHeight <= innerHeight;
    tip.style.left = `${Math.max(0, Math.min(box.left, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${below ? box.bottom + 6 : box.top - 6 - tip.offsetHeight}px`;
  }
}

/** Return how to paint a node. One that a single holder fills gets a class, which is far cheaper than a gradient. */
function lookOf(name, { text, bars, keptFor, out }, markOf, lit, tagged) {
  const isLit = (holder) => !lit || lit.nodes.has(name) || lit.holders.has(holder);
  const colourOf = (holder) => (isLit(holder) ? markOf(holder).colour : NO_MARK.colour);
  const users = bars.map(([holder]) => holder);
  const classes = ["node"];
  if (lit) classes.push(lit.nodes.has(name) || users.some(isLit) || keptFor.some(isLit) ? "lit" : "dim");
  if (keptFor.length) classes.push("kept");
  if (out) classes.push("out");
  let fill = "";
  if (bars.length === 1 && bars[0][1] === 100) classes.push("full", colourOf(users[0]));
  else if (bars.length) {
    let top = 0;
    const stops = bars.map(([holder, percent]) => `var(--${colourOf(holder)}) ${top}% ${(top += percent)}%`);
    fill = `${out ? "var(--hatch), " : ""}linear-gradient(0deg, ${stops}, transparent 0)`;
  }
  const tags = tagged ? [...new Set((users.length ? users : keptFor).map((holder) => markOf(holder).tag))] : [];
  return { classes: classes.join(" "), fill, tag: tags.length > 1 ? `${tags.length}×` : (tags[0] ?? ""), text };
}

/** Return the nearest of the cells in the next row on the screen. `direction` is 1 for down, and -1 for up. */
function nearest(from, cells, direction) {
  const origin = from.getBoundingClientRect();
  let [best, least] = [null, Infinity];
  for (const cell of cells) {
    const box = cell.getBoundingClientRect();
    const ahead = (box.top - origin.top) * direction;
    const distance = ahead * 1000 + Math.abs(box.left - origin.left);
    if (ahead > origin.height / 2 && distance < least) [best, least] = [cell, distance];
  }
  return best;
}
