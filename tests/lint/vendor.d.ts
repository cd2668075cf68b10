// Gives the console's vendored libraries the types of their npm packages. Their own files are not linted.

declare module "*/vendor/preact.mjs" {
  export * from "preact";
}
declare module "*/vendor/hooks.mjs" {
  export * from "preact/hooks";
}
declare module "*/vendor/htm.mjs" {
  export { default } from "htm";
}
declare module "*/vendor/uplot.mjs" {
  import uPlot from "uplot";
  export default uPlot;
}
