// The Node environment: Fission's protocol v1 to v3, on Express.

import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import path from "node:path";

import express from "express";
import { WebSocketServer } from "ws";

import { invoke } from "./invoke.js";
import { describeFailure, loadFunction, shareModules } from "./load.js";

const { env } = process;
const volume = env.USERFUNCVOL || "/userfunc";

/** @type {Function | undefined} */
let userFunction;

/**
 * @param {express.Response} response
 * @param {string} filepath
 * @param {string} entryPoint
 */
async function specialize(response, filepath, entryPoint) {
  if (userFunction) {
    response.status(400).type("text").send("a function is loaded already");
    return;
  }
  try {
    userFunction = await loadFunction(filepath, entryPoint);
    response.status(202).end();
  } catch (error) {
    const cause = describeFailure(error);
    console.error(cause);
    response.status(500).type("text").send(cause);
  }
}

function createApp() {
  const app = express().disable("x-powered-by");
  // Anywhere else, Express sends stack traces to the caller.
  app.set("env", "production");

  const limit = env.BODY_PARSER_LIMIT || "1mb";
  app.use(express.json({ limit }), express.urlencoded({ limit }), express.raw({ limit }));
  app.use(express.text({ limit, type: "text/*" }));

  app.post("/specialize", (_, response) => {
    shareModules(volume);
    return specialize(response, path.join(volume, "user"), "");
  });
  app.post("/v2/specialize", (request, response) => {
    const { filepath, functionName } = request.body ?? {};
    if (typeof filepath !== "string") {
      return response.status(400).type("text").send("invalid load request: expected a JSON object with a filepath");
    }
    return specialize(response, filepath, String(functionName ?? ""));
  });
  app.use((request, response) =>
    userFunction
      ? invoke(userFunction, request, response)
      : response.status(500).type("text").send("no function is loaded"),
  );
  return app;
}

// The router decides how long a request may take and how long a connection may idle.
const server = createServer({ keepAliveTimeout: 0, requestTimeout: 0, maxHeaderSize: 128 * 1024 }, createApp());

const sockets = new WebSocketServer({ server });
sockets.on("connection", async (socket) => {
  socket.on("error", console.error);
  try {
    if (!userFunction) throw new Error("no function is loaded");
    await userFunction(socket, sockets.clients);
  } catch (error) {
    console.error(error);
    socket.close(1011);
  }
});

function drain() {
  server.close(() => process.exit(0));
  for (const socket of sockets.clients) socket.close(1001);
  // A connection that is busy now stays open after its answer, unless it is closed then.
  setInterval(() => server.closeIdleConnections(), 50);
}

process.on("SIGTERM", drain).on("SIGINT", drain);
if (env.RUNTIME_EXIT_WITH_STDIN) process.stdin.on("end", () => process.exit(0)).resume();

server.listen(Number(env.RUNTIME_PORT || 8888), env.RUNTIME_HOST || "0.0.0.0", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  if (env.RUNTIME_PORT_FILE) writeFileSync(env.RUNTIME_PORT_FILE, `${port}\n`);
  // An error in one request's callback must not end the other requests.
  process.on("uncaughtException", (error) => console.error(error));
  // Otherwise a closed pipe would make that handler raise errors of its own, without end.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});
});
