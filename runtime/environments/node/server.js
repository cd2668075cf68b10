// The Node environment: loads one handler on a request of Fission's protocol v1 to v3, and gives it all other requests.

import { writeFileSync } from "node:fs";
import path from "node:path";
import { json } from "node:stream/consumers";

import { finishBackgroundWork } from "./background.js";
import { offerChildren } from "./children.js";
import { createHandler } from "./forms.js";
import { createServer, sendText } from "./http.js";
import "./lines.js";
import { describeFailure, loadExport, shareModules } from "./load.js";

/** @import { Handler, Request, Response } from "./http.js" */

/** A server that has been given no function for this long is in a pool, and has time to warm up. */
const WARM_UP_DELAY_MS = 100;
/** A connection that finds the queue full is tried again only after a second. Node's default is 511. */
const BACKLOG = 4096;

const { env } = process;
env.NODE_ENV ||= "production";
const volume = env.USERFUNCVOL || "/userfunc";
const children = await offerChildren(volume);

/** @type {Handler | undefined} */
let handler;

const { server, messages } = createServer((request, response) => {
  if (request.method === "POST" && (request.url === "/specialize" || request.url === "/v2/specialize")) {
    specialize(request, response);
  } else if (handler) {
    handler.request(request, response);
  } else {
    sendText(response, 500, "no function is loaded");
  }
});

/**
 * @param {Request} request
 * @param {Response} response
 */
async function specialize(request, response) {
  clearTimeout(warmUp);
  children?.close();
  if (handler) return sendText(response, 400, "a function is loaded already");
  const load = await readLoadRequest(request);
  if (!load) return sendText(response, 400, "invalid load request: expected a JSON object with a filepath");
  try {
    Object.assign(env, load.variables);
    env.NODE_ENV ||= "production";
    handler = await createHandler(await loadExport(load.filepath, load.entryPoint), messages, env.HANDLER_FORM);
    if (handler.upgrade) server.on("upgrade", handler.upgrade);
    response.writeHead(202).end();
  } catch (error) {
    const cause = describeFailure(error);
    console.error(cause);
    sendText(response, 500, cause);
  }
}

/** @param {Request} request */
async function readLoadRequest(request) {
  const body = /** @type {{filepath?: unknown, functionName?: unknown, variables?: unknown} | null} */ (
    await json(request).catch(() => null)
  );
  if (request.url === "/specialize") {
    shareModules(volume);
    return { filepath: path.join(volume, "user"), entryPoint: "", variables: body?.variables };
  }
  if (typeof body?.filepath !== "string") return undefined;
  return { filepath: body.filepath, entryPoint: String(body.functionName ?? ""), variables: body.variables };
}

/** Tells the pod's fetcher that a request to load may bring variables. */
function offerToTakeVariables() {
  // A module that was loaded first, such as OpenTelemetry's agent, has read its variables by now.
  const options = [...process.execArgv, env.NODE_OPTIONS].join(" ");
  if (/(^|\s)(-r|--require|--import|--(experimental-)?loader|--use-env-proxy)\b/.test(options)) return;
  try {
    writeFileSync(path.join(volume, ".meitner-takes-variables"), "");
  } catch {
    // With no mark, a function gets a pod that starts with its variables.
  }
}

function drain() {
  server.close(() => finishBackgroundWork().then(() => process.exit(0)));
  handler?.close?.();
  // A connection that is busy now stays open after its answer, unless it is closed then.
  setInterval(() => server.closeIdleConnections(), 50);
}

const warmUp = setTimeout(() => import("./warm.js").then(({ warm }) => warm()).catch(console.error), WARM_UP_DELAY_MS);

offerToTakeVariables();
process.on("SIGTERM", drain).on("SIGINT", drain);
if (env.RUNTIME_EXIT_WITH_STDIN) process.stdin.on("end", () => process.exit(0)).resume();

// With no host, Node listens on every address of both families.
server.listen(Number(env.RUNTIME_PORT || 8888), env.RUNTIME_HOST || undefined, BACKLOG, () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  if (env.RUNTIME_PORT_FILE) writeFileSync(env.RUNTIME_PORT_FILE, `${port}\n`);
  // An error in one request's callback must not end the other requests.
  process.on("uncaughtException", (error) => console.error(error));
  // Otherwise a closed pipe would make that handler raise errors of its own, without end.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
});
