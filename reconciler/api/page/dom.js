// Elements are made from text nodes only, so nothing that a commit or a log holds can become markup.

/**
 * @param {string} tag A name, and then any classes, each after a dot.
 * @param {...(Node | string | false | undefined)} children
 */
export function element(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  made.classList.add(...classes);
  made.append(...children.filter((child) => child !== false && child !== undefined));
  return made;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLInputElement & HTMLDialogElement} */ (document.getElementById(id));
}

/**
 * Names an element among its siblings, so that `update` finds it again wherever it has moved.
 * @param {string} key
 * @param {HTMLElement} made
 */
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

/**
 * Makes a parent's children look like the given ones.
 *
 * Elements are changed in place, and not replaced, so that they keep the focus, the selection and their scrolling.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const unused = [...parent.childNodes];
  const matches = wanted.map((node) => {
    const index = unused.findIndex((old) => identity(old) === identity(node));
    return index < 0 ? undefined : unused.splice(index, 1)[0];
  });
  // Moving an element takes its focus away, so those in the way go first.
  for (const old of unused) old.remove();
  wanted.forEach((node, index) => {
    const old = matches[index];
    const placed = old ?? node;
    if (parent.childNodes[index] !== placed) parent.insertBefore(placed, parent.childNodes[index] ?? null);
    if (old) {
      updateNode(old, node);
    } else if (node instanceof Element) {
      for (const log of [node, ...node.querySelectorAll("*")].filter(isLog)) log.scrollTop = log.scrollHeight;
    }
  });
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${node instanceof HTMLElement ? (node.dataset.key ?? "") : ""}`;
}

/** @param {Element} node */
function isLog(node) {
  return node.matches("pre.log");
}

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function updateNode(old, wanted) {
  if (!(old instanceof Element && wanted instanceof Element)) {
    if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && wanted instanceof HTMLElement) old.onclick = wanted.onclick;
  if (isLog(old)) updateLog(old, wanted.textContent ?? "");
  else update(old, [...wanted.childNodes]);
}

/**
 * Follows a log's end, unless its reader has scrolled back.
 *
 * A long log loses its start as it grows, which would move the lines that are being read. It then stands still until
 * the reader is back at its end.
 * @param {Element} log
 * @param {string} text
 */
function updateLog(log, text) {
  const shown = log.textContent ?? "";
  if (text === shown) return;
  const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 4;
  if (text.startsWith(shown)) log.append(text.slice(shown.length));
  else if (isAtEnd) log.textContent = text;
  if (isAtEnd) log.scrollTop = log.scrollHeight;
}

/** @param {import("./status.js").Status} status */
export function badge({ tone, word }) {
  return element(`span.badge.${tone}`, word);
}

/**
 * A box of output, which the keyboard can scroll too.
 * @param {string} title What a screen reader calls it.
 * @param {string} text
 */
export function logBox(title, text) {
  const box = keyed("log", element("pre.log", text));
  box.tabIndex = 0;
  box.setAttribute("role", "group");
  box.setAttribute("aria-label", title);
  return box;
}

/** @param {string} time */
export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}
