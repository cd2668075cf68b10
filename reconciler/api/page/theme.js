// Light or dark. The console follows the system, until the user chooses the other.

import { refreshAll } from "./poll.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
}

export function toggleTheme() {
  const other = prefersDark.matches ? "light" : "dark";
  if (localStorage.getItem("theme") === other) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
  applyTheme();
  // Plots are on canvases, which take their colours only when they are drawn.
  refreshAll();
}
