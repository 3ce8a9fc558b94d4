// Builds and updates elements. Strings only ever become text or attribute values, so users' text stays text.

/** Return an element. Attributes and children that are false, null or undefined are left out. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) setAttribute(element, name, value);
  }
  element.append(...present(children));
  return element;
}

/**
 * Make the parent's children like these, changing as little as possible, so that focus, scrolling and selected
 * text survive. Elements are matched by `data-key`, or else by their tag and order.
 */
export function patch(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, present(children).map((child) => (child instanceof Node ? child : new Text(child))));
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

export const figure = new Intl.NumberFormat("en").format;

export function counted(number, noun) {
  return `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
}

function setAttribute(element, name, value) {
  if (name === "style") element.style.cssText = value; // the content security policy forbids the attribute
  else element.setAttribute(name, value);
}

function keyed(nodes) {
  const seen = new Map();
  return nodes.map((node) => {
    const key = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return [`${key} ${seen.get(key)}`, node];
  });
}

function patchChildren(parent, children) {
  const old = new Map(keyed([...parent.childNodes]));
  const wanted = new Map(keyed(children));
  for (const [key, node] of old) if (!wanted.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, model] of wanted) {
    const node = old.get(key) ?? model;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (node !== model && !node.isEqualNode(model)) patchNode(node, model);
  }
}

function patchNode(node, model) {
  if (node instanceof Text) {
    node.data = model.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) setAttribute(node, name, value);
  }
  patchChildren(node, [...model.childNodes]);
}
