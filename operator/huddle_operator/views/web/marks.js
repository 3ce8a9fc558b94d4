// A mark is a colour with a short tag, so that colour is never all that tells two gangs or teams apart.
import { h } from "./dom.js";

const COLOURS = 12; // c0 and so on: each is a variable and a class in map.css
export const NO_MARK = { tag: "", colour: "dimmed" };

/** Gives each name a mark, which it keeps for as long as it is in use. */
export class Marks {
  #marks = new Map();

  /** Forget all but these names, and give each new one the colour that is least used. */
  keep(names) {
    const wanted = new Set(names);
    const uses = Array(COLOURS).fill(0);
    const tags = new Set();
    const serials = new Map();
    for (const [name, mark] of this.#marks) {
      if (!wanted.has(name)) this.#marks.delete(name);
      else {
        uses[mark.number] += 1;
        tags.add(mark.tag);
      }
    }
    for (const name of wanted) {
      if (this.#marks.has(name)) continue;
      const number = uses.indexOf(Math.min(...uses));
      const tag = freeTag(name, tags, serials);
      uses[number] += 1;
      tags.add(tag);
      this.#marks.set(name, { number, tag, colour: `c${number}` });
    }
  }

  of(name) {
    return this.#marks.get(name) ?? NO_MARK;
  }
}

export function markElement({ tag, colour }) {
  return h("span", { class: `mark ${colour}`, "aria-hidden": "true" }, tag || "\u00a0");
}

/** Return a tag that recalls the name, such as `p12` for ml/pretrain-12 or `sp` for speech. `serials` counts the tries. */
function freeTag(name, taken, serials) {
  const letters = name.slice(name.indexOf("/") + 1).replace(/[^a-z0-9]/gi, "") || "x";
  const number = /\d{1,2}$/.exec(name)?.[0];
  let tag = number ? letters[0] + number : letters.slice(0, 2);
  while (taken.has(tag)) {
    const serial = (serials.get(letters[0]) ?? 9) + 1;
    serials.set(letters[0], serial);
    tag = letters[0] + serial.toString(36).toUpperCase();
  }
  return tag;
}
