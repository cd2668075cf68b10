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
 * Keeps the children that have not changed, and with them the focus, the selection and the scrolling.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function update(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (old?.isEqualNode(child)) return;
    if (old) old.replaceWith(child);
    else parent.append(child);
    child.querySelectorAll("pre").forEach((log) => (log.scrollTop = log.scrollHeight));
  });
  [...parent.children].slice(children.length).forEach((old) => old.remove());
}

/**
 * @param {import("./api.js").Condition[] | undefined} conditions
 * @returns {{tone: string, word: string, message: string}}
 */
export function standing(conditions = []) {
  const holds = (/** @type {string} */ type) => conditions.some((it) => it.type === type && it.status === "True");
  const message = conditions.find((it) => it.type === "Ready")?.message ?? "";
  if (holds("Ready")) return { tone: "good", word: "Ready", message };
  if (holds("Stalled")) return { tone: "bad", word: "Stalled", message };
  return holds("Reconciling") ? { tone: "busy", word: "Working", message } : { tone: "idle", word: "Idle", message };
}

/** @param {string} time */
export function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}
