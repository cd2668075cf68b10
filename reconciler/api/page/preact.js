// The view library. Its templates put every value in as text, so nothing that a commit or a log holds can become markup.

import htm from "./vendor/htm.mjs";
import { h } from "./vendor/preact.mjs";

export { render } from "./vendor/preact.mjs";
export { useEffect, useId, useLayoutEffect, useRef, useState } from "./vendor/hooks.mjs";

export const html = htm.bind(h);

/** @typedef {import("preact").ComponentChildren} Children */
