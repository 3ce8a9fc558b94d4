// Says what the map's marks and patterns mean.
import { counted, h } from "./dom.js";
import { markElement } from "./marks.js";

/** Return the legend. Each entry has a `name`, a `mark` and an `amount`, and may have a `label` and an `href`. */
export function legend(entries, { unit, everyPod }, most = 24) {
  const more = entries.length - most;
  const pattern = (classes, words) => h("li", {}, h("span", { class: classes }), h("small", {}, words));
  const entry = ({ name, label, mark, amount, href }) =>
    h("li", { "data-key": name, "data-holder": name },
      h("a", { href, tabindex: 0 }, markElement(mark), label ?? name, amount > 0 && h("small", {}, counted(amount, unit))));
  return [
    h("ul", { class: "legend", "aria-label": "Legend" },
      entries.slice(0, most).map(entry),
      more > 0 && h("li", {}, h("small", {}, `and ${more} more`))),
    h("ul", { class: "legend" },
      pattern("node", everyPod ? "free" : "free, or used by others"),
      pattern("node kept", "held or reserved"),
      pattern("node out", "out of service")),
  ];
}
