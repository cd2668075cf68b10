// Decides which form an export has. Each form's module is loaded only when it is needed.

import { Server } from "node:http";

import { waitUntil } from "./background.js";
import { LazyClient, invoke } from "./invoke.js";
import { sendError } from "./http.js";
import { restoreUrl } from "./request.js";

/** @import { Handler, Messages, Request } from "./http.js" */

const FORMS = ["fission", "fetch", "node", "lambda"];

/**
 * Whether an export is a function, or an app of a kind that can be served.
 *
 * @param {any} exported
 */
export function canServe(exported) {
  if (typeof exported === "function") return !/^class\b/.test(Function.prototype.toString.call(exported));
  return exported instanceof Server || isFastify(exported) || isKoa(exported) || typeof exported?.fetch === "function";
}

/**
 * @param {any} exported Something that `canServe`.
 * @param {Messages} messages
 * @param {string} [declaredForm] The form of a plain function, if the user has named it.
 * @returns {Promise<Handler>}
 */
export async function createHandler(exported, messages, declaredForm) {
  if (declaredForm && !FORMS.includes(declaredForm)) {
    throw new Error(`HANDLER_FORM is "${declaredForm}", and must be one of: ${FORMS.join(", ")}`);
  }
  if (exported instanceof Server) return serverHandler(exported);
  if (isFastify(exported)) {
    await exported.ready();
    return serverHandler(exported.server);
  }
  if (isKoa(exported)) return appHandler(exported.callback());
  if (isExpress(exported)) return appHandler(exported);
  if (typeof exported !== "function") return (await import("./fetch.js")).fetchHandler(exported);

  const inferred = (await import("./signature.js")).inferForm(exported);
  switch (declaredForm || inferred.form) {
    case "fetch":
      return (await import("./fetch.js")).fetchHandler(exported);
    case "lambda":
      return (await import("./lambda.js")).lambdaHandler(exported);
    case "node":
      return (await import("./listener.js")).listenerHandler(exported, messages);
    default: {
      const options = { mayUseResponse: inferred.mayUseResponse, mayBe: declaredForm ? undefined : inferred.mayBe };
      return (await import("./fission.js")).fissionHandler(exported, messages, options);
    }
  }
}

/** @param {any} app */
function isExpress(app) {
  return typeof app === "function" && typeof app.handle === "function" && typeof app.set === "function";
}

/** @param {any} app */
function isFastify(app) {
  return typeof app?.ready === "function" && app.server instanceof Server;
}

/** @param {any} app */
function isKoa(app) {
  return typeof app?.callback === "function" && Array.isArray(app.middleware);
}

/**
 * An app does its own routing and parsing, so it gets Node's request with the body unread.
 *
 * @param {Handler["request"]} listener
 * @returns {Handler}
 */
function appHandler(listener) {
  return {
    request(request, response) {
      prepare(request);
      try {
        listener(request, response);
      } catch (error) {
        sendError(response, error);
      }
    },
  };
}

/**
 * @param {Server} server It need not listen.
 * @returns {Handler}
 */
function serverHandler(server) {
  const hasUpgrades = server.listenerCount("upgrade") > 0;
  if (!hasUpgrades && server.listenerCount("request") === 0) throw new Error("the exported server has no listener");
  const handler = appHandler((request, response) => {
    if (server.listenerCount("request") === 0) return response.writeHead(426).end();
    // `emit` would drop the promise of an async listener, and with it the error that must end the request.
    for (const listener of server.rawListeners("request")) {
      const result = listener.call(server, request, response);
      if (result instanceof Promise) result.catch((error) => sendError(response, error));
    }
  });
  if (hasUpgrades) {
    handler.upgrade = (request, socket, head) => server.emit("upgrade", prepare(request), socket, head);
  }
  return handler;
}

/** @param {Request} request */
function prepare(request) {
  restoreUrl(request);
  request.waitUntil = waitUntil;
  request.invoke = invoke;
  request.meitner = new LazyClient(request);
  return request;
}
