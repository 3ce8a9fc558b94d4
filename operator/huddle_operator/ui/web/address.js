// All that the reader has chosen lives in the address after the #, so any view can be shared as a link.

const SUBJECTS = ["gang", "team", "node", "reservation"]; // at most one is chosen at a time

export function setting(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
}

/** Return the `kind` and `name` of what is chosen, or null. */
export function chosen() {
  const settings = new URLSearchParams(location.hash.slice(1));
  const kind = SUBJECTS.find((each) => settings.get(each));
  return kind ? { kind, name: settings.get(kind) } : null;
}

/** Return the present address with these settings changed. An empty value removes one. */
export function addressWith(changes) {
  const settings = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value) settings.set(name, value);
    else settings.delete(name);
  }
  return `#${settings.toString().replaceAll("%2F", "/")}`;
}

/** Return a link's address, which names only its subject. With no arguments, it chooses nothing. */
export function linkTo(kind, name) {
  return kind ? `#${kind}=${encodeURIComponent(name).replaceAll("%2F", "/")}` : "#";
}

/** Return the address at which the link's subject is chosen, and the reader's other settings stay. */
export function following(link) {
  const settings = new URLSearchParams(link.slice(1));
  return addressWith(Object.fromEntries(SUBJECTS.map((each) => [each, settings.get(each)])));
}
