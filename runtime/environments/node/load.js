// Turns a package and an entry point into the function or app to serve.

import { spawnSync } from "node:child_process";
import { readFileSync, readdirSync, statSync, symlinkSync } from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";

import { canServe } from "./forms.js";

const EXTENSIONS = [".js", ".mjs", ".cjs"];

/**
 * The entry point is `file.export`, `file` for its default export, or empty. A lone file is its own module.
 *
 * @param {string} filepath
 * @param {string} entryPoint
 * @returns {Promise<unknown>}
 */
export async function loadExport(filepath, entryPoint) {
  const { name, exported } = parseEntryPoint(entryPoint);
  const file = statSync(filepath).isDirectory() ? findScript(filepath, name) : filepath;
  const module = await importScript(file);
  let found = exported ? (module[exported] ?? module.default?.[exported]) : (module.default ?? module);
  // A compiler turns `export default` into `exports.default`, which Node takes for a field of the default export.
  if (!canServe(found) && found?.default) found = found.default;
  if (found instanceof Promise) found = await found;
  if (canServe(found)) return found;

  const names = Object.keys({ ...module.default, ...module }).filter((key) => !/^(default|module\.exports)$/.test(key));
  const missing = exported
    ? `exports no function or app "${exported}"`
    : "has no function or app as its default export";
  throw new Error(`${path.basename(file)} ${missing}; it exports: ${names.join(", ") || "nothing by name"}`);
}

/** @param {string} entryPoint */
function parseEntryPoint(entryPoint) {
  const { dir, name, ext } = path.parse(entryPoint.trim());
  return EXTENSIONS.includes(ext)
    ? { name: entryPoint.trim(), exported: "" }
    : { name: name && path.join(dir, name), exported: ext.slice(1) };
}

/**
 * With no name: package.json's `main`, index, main, or else the first script.
 *
 * @param {string} directory
 * @param {string} name
 */
function findScript(directory, name) {
  const scripts = readdirSync(directory).filter((file) => EXTENSIONS.includes(path.extname(file)));
  const names = name ? [name] : [declaredMain(directory), "index", "main", ...scripts.sort()];
  const found = names
    .flatMap((each) => (each ? [...EXTENSIONS, ""].map((extension) => path.join(directory, each + extension)) : []))
    .find((file) => statSync(file, { throwIfNoEntry: false })?.isFile());
  if (found) return found;
  throw new Error(`the package has no script "${name || "index"}"; it has: ${scripts.join(", ") || "none"}`);
}

/** @param {string} directory */
function declaredMain(directory) {
  try {
    return String(JSON.parse(readFileSync(path.join(directory, "package.json"), "utf8")).main ?? "");
  } catch {
    return "";
  }
}

/** @param {string} file */
async function importScript(file) {
  try {
    return await import(pathToFileURL(file).href);
  } catch (error) {
    // The error of an ES module that does not parse has no place in it, but `node --check` prints one.
    if (error instanceof SyntaxError && !error.stack?.includes(file)) {
      const options = { input: readFileSync(file), encoding: /** @type {const} */ ("utf8"), timeout: 30_000 };
      const { stderr } = spawnSync(process.execPath, ["--check", "--input-type=module"], options);
      if (stderr?.includes(error.message)) error.stack = stderr.replace("[stdin]", file).replace(/\s+Node\.js v.*/, "");
    }
    throw error;
  }
}

/**
 * The error first, since a status may show one line only; then its place in the function's own code.
 *
 * @param {unknown} error
 */
export function describeFailure(error) {
  if (!(error instanceof Error)) return `the module threw ${String(error)}`;
  const summary = String(error).split("\n");
  const place = (error.stack ?? "")
    .split("\n")
    .filter((line) => line.trim() && !summary.includes(line))
    .filter((line) => !line.includes("node:internal") && !line.includes(import.meta.dirname));
  return [...summary, ...place].join("\n");
}

/**
 * A v1 function is one file, so it may use the environment's own modules.
 *
 * @param {string} volume
 */
export function shareModules(volume) {
  try {
    symlinkSync(path.join(import.meta.dirname, "node_modules"), path.join(volume, "node_modules"));
  } catch {
    // A function that needs them then fails to load, with the missing module's name.
  }
}
