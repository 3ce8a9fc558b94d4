const tip = document.getElementById("tip");
const dimming = new CSSStyleSheet();
document.adoptedStyleSheets = [dimming];
let lit;

document.addEventListener("mouseover", ({ target }) => {
  const holder = target.closest("li[data-holder]")?.dataset.holder;
  if (holder !== lit) {
    lit = holder;
    dimming.replaceSync(holder ? `main i:not([data-holder="${holder}"]) { opacity: 0.12 }` : "");
  }
  const node = target.closest("main .node");
  tip.hidden = !node;
  if (!node) return;
  tip.textContent = node.getAttribute("aria-label");
  const box = node.getBoundingClientRect();
  const below = box.bottom + 6 + tip.offsetHeight <= innerHeight;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(box.left, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${below ? box.bottom + 6 : Math.max(0, box.top - 6 - tip.offsetHeight)}px`;
});
