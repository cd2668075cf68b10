import { html } from "../preact.js";

/** Each icon's strokes, on a grid of 16 by 16. */
const PATHS = {
  overview: "M2 2h5v7H2zM9 2h5v3H9zM2 11h5v3H2zM9 7h5v7H9z",
  releases: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  previews: "M1.5 8Q4 3.5 8 3.5T14.5 8Q12 12.5 8 12.5T1.5 8zM8 6.2a1.8 1.8 0 100 3.6 1.8 1.8 0 000-3.6",
  routes: "M2 8h4l3-4h5M6 8l3 4h5M12 2l2 2-2 2M12 10l2 2-2 2",
  functions: "M5 4L1.5 8 5 12M11 4l3.5 4-3.5 4M9 3l-2 10",
  triggers: "M9 1.5L3 9h4.5L7 14.5 13 7H8.5z",
  logs: "M2 3h12M2 6.5h8M2 10h11M2 13.5h6",
  jobs: "M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 2h3l1-2H14",
  runs: "M6 2h4v3H6zM2 11h4v3H2zM10 11h4v3h-4zM8 5v3M4 11V8h8v3",
  state: "M3 4c0-2.7 10-2.7 10 0S3 6.7 3 4v8c0 2.7 10 2.7 10 0V4M3 8c0 2.7 10 2.7 10 0",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2v12M8 5h3M8 8h5.5M8 11h3",
  leave: "M6 2H3v12h3M7 8h7M11 5l3 3-3 3",
};

/** @param {{name: keyof typeof PATHS}} props */
export function Icon({ name }) {
  return html`<svg class="icon" viewBox="0 0 16 16" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
}
