// Turns numbers, times and bodies into the text that is shown.

/** @param {string} commit */
export function shortCommit(commit) {
  return commit.slice(0, 7);
}

/** @param {string | undefined} author As Git has it, with an address. */
export function authorName(author) {
  return author?.split(" <")[0] ?? "";
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en", value < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: value < 10 ? 1 : 0 });
}

/**
 * @param {number} value
 * @param {string} noun One whose plural ends in "s".
 */
export function count(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** @param {number} share From 0 to 1. */
export function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${number(100 * share)}%`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds < 1000) return `${number(milliseconds)} ms`;
  const seconds = milliseconds / 1000;
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 1024 ** 2 ? `${number(bytes / 1024)} KiB` : `${number(bytes / 1024 ** 2)} MiB`;
}

/**
 * How long ago a time was, or how soon it is.
 * @param {string} time
 */
export function age(time) {
  const seconds = Math.round((Date.now() - Date.parse(time)) / 1000);
  if (Math.abs(seconds) < 5) return "just now";
  const span = duration(1000 * Math.abs(seconds));
  return seconds > 0 ? `${span} ago` : `in ${span}`;
}

/**
 * A time in the reader's zone, to the millisecond.
 * @param {string} time
 */
export function clock(time) {
  const date = new Date(time);
  const day = date.toLocaleDateString("en", { month: "short", day: "numeric" });
  return `${day} ${date.toLocaleTimeString("en-GB")}.${String(date.getMilliseconds()).padStart(3, "0")}`;
}

/**
 * The text of a body, unless it is not UTF-8.
 * @param {string} base64
 */
export function fromBase64(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

/** @param {string} text */
export function toBase64(text) {
  return btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));
}

/**
 * A body as it is shown. JSON is indented, unless reading it would change it, as it does a number with many digits.
 * @param {string} base64
 */
export function bodyText(base64) {
  const text = fromBase64(base64);
  if (text === undefined) return `Not text. In base64:\n${base64}`;
  try {
    const value = JSON.parse(text);
    return JSON.stringify(value) === text.trim() ? JSON.stringify(value, null, 2) : text;
  } catch {
    return text;
  }
}
