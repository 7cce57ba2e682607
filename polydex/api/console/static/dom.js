// Builds elements. Every string becomes a text node, so data is never parsed as HTML.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("p.note", {title: "x", onclick}, ...children)`. The attributes may be left out; false children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = children[0] && Object.getPrototypeOf(children[0]) === Object.prototype ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (value !== false && value !== undefined) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

export function fill(node, ...children) {
  node.replaceChildren(...present(children));
  return node;
}

/**
 * Keeps one child of `parent` for each named item, and updates it in place so that a refresh never takes the focus.
 * `create(name)` gives `{node, update(item)}`. Returns the function that takes the current items.
 */
export function liveList(parent, create) {
  const entries = new Map();
  return (items) => {
    const names = new Set(items.map((item) => item.name));
    for (const [name, entry] of entries) {
      if (names.has(name)) continue;
      entry.node.remove();
      entries.delete(name);
    }
    items.forEach((item, at) => {
      if (!entries.has(item.name)) entries.set(item.name, create(item.name));
      const entry = entries.get(item.name);
      entry.update(item);
      if (parent.children[at] !== entry.node) parent.insertBefore(entry.node, parent.children[at] ?? null);
    });
  };
}

/** As `fill`, but leaves the node alone if nothing changed, so that selected text stays selected. */
export function refill(node, ...children) {
  const next = fill(node.cloneNode(), children);
  if (!next.isEqualNode(node)) node.replaceChildren(...next.childNodes);
}
