// Fission's forms: `(context)`, which returns `{status, body, headers}`, and `(context, callback)`.

import { Readable, pipeline } from "node:stream";
import { promisify } from "node:util";

import express from "express";

import { waitUntil } from "./background.js";
import { useExpress } from "./express.js";
import { BadRequest, sendError } from "./http.js";
import { invoke } from "./invoke.js";
import { sendResult, toEvent } from "./lambda.js";
import { checkBodySize, hasBody, isOpenEnded, isRewritten, isTooLarge, keepRawBody, restoreUrl } from "./request.js";

/**
 * @import { Handler, Messages, Request } from "./http.js"
 * @typedef {{request: express.Request & Request, response: express.Response}} Exchange
 */

/** A function that has returned something, and has not answered this long after, gets a line in the log. */
const SILENCE_MS = 5000;

/** @type {(request: Request, response: unknown, bytes: Buffer) => void} */
const verify = (request, _, bytes) => void (request.rawBody ??= bytes);

/**
 * @param {Function} userFunction
 * @param {Messages} messages
 * @param {Omit<import("./signature.js").Inference, "form">} inference
 * @returns {Promise<Handler>}
 */
export async function fissionHandler(userFunction, messages, { mayBe, mayUseResponse }) {
  const withExpress = useExpress(messages);
  const parseBody = bodyParser(process.env.BODY_PARSER_LIMIT || "1mb");
  const toArgument = mayBe === "fetch" ? (await import("./fetch.js")).toRequest : toEvent;

  /** @param {Exchange} exchange */
  async function callWithContext(exchange) {
    const { request, response } = exchange;
    if (hasBody(request)) {
      if (!isOpenEnded(request)) await keepRawBody(request);
      await parseBody(exchange);
    }
    const { params, meitner } = request;
    const context = { request, response, params, waitUntil, invoke: invoke.bind(request), meitner };
    if (userFunction.length <= 1) return sendReturned(exchange, await userFunction(context), mayUseResponse);
    if ((await userFunction(context, send.bind(null, response))) !== undefined) watchForSilence(response);
  }

  /**
   * The argument is a Request or an event, and Fission's context as well. What the function reads of it decides.
   *
   * @param {Exchange} exchange
   */
  async function callWithEither(exchange) {
    const { request, response } = exchange;
    if (hasBody(request)) await keepRawBody(request);
    const refusal = hasBody(request) && (await parseBody(exchange).catch((error) => error));
    let usesResponse = false;
    const argument = Object.defineProperties(toArgument(request), {
      request: {
        get() {
          if (refusal) throw refusal;
          return request;
        },
      },
      response: {
        get() {
          usesResponse = true;
          return response;
        },
      },
      params: { value: request.params, writable: true },
      waitUntil: { value: waitUntil },
      invoke: { value: invoke.bind(request) },
      meitner: { value: request.meitner },
    });
    if (mayBe === "lambda" && isTooLarge(request)) {
      Object.defineProperty(argument, "body", { get: () => checkBodySize(request) });
    }
    const result = await userFunction(argument);
    if (mayBe === "lambda" && !usesResponse && !Number.isInteger(result?.status)) return sendResult(response, result);
    return sendReturned(exchange, result, usesResponse);
  }

  /** @type {Promise<import("ws").WebSocketServer> | undefined} */
  let webSockets;
  return {
    request(incoming, outgoing) {
      if (!isRewritten(incoming)) restoreUrl(incoming);
      const exchange = withExpress(incoming, outgoing);
      (mayBe ? callWithEither(exchange) : callWithContext(exchange)).catch((error) => sendError(outgoing, error));
    },
    async upgrade(request, socket, head) {
      socket.on("error", () => socket.destroy());
      const server = await (webSockets ??= import("ws").then((ws) => new ws.WebSocketServer({ noServer: true })));
      server.handleUpgrade(request, socket, head, (webSocket) =>
        callWithSocket(userFunction, webSocket, server.clients),
      );
    },
    close() {
      webSockets?.then((server) => server.clients.forEach((client) => client.close(1001)));
    },
  };
}

/**
 * @param {string} limit
 * @returns {(exchange: Exchange) => Promise<void>}
 */
function bodyParser(limit) {
  const parsers = [
    express.json({ limit, verify }),
    express.urlencoded({ limit, verify }),
    express.raw({ limit, verify }),
    express.text({ limit, verify, type: "text/*" }),
  ].map((parser) => promisify(parser));
  return async ({ request, response }) => {
    try {
      for (const parser of parsers) await parser(request, response);
    } catch (/** @type {any} */ error) {
      if (error.status === 413) throw new BadRequest(413, `${error.message}; BODY_PARSER_LIMIT is ${limit}`);
      throw error.status < 500 ? new BadRequest(error.status, `cannot parse the body: ${error.message}`) : error;
    }
  };
}

/**
 * Answers with what a function returned. With no status, one that has the response answers through that.
 *
 * @param {Exchange} exchange
 * @param {any} result
 * @param {boolean} [mayUseResponse]
 */
async function sendReturned({ request, response }, result, mayUseResponse) {
  if (!result || typeof result !== "object") {
    if (response.headersSent) return;
    throw new TypeError(`the function returned ${typeof result}, not an object such as {status: 200, body: "hello"}`);
  }
  const isPlain = Array.isArray(result) || result.constructor === Object;
  // Reading the global `Response` loads all of Node's fetch.
  if (!isPlain && result[Symbol.toStringTag] === "Response") {
    return (await import("./fetch.js")).sendResponse(request, response, result);
  }
  if (result.status && result !== response) return send(response, result.status, result.body, result.headers);
  if (response.headersSent) return;
  // `{}` is how a function says that something else will answer.
  const isData = !mayUseResponse && (Array.isArray(result) || Object.keys(result).length > 0);
  if (isData || (isPlain && Number.isInteger(result.statusCode))) return sendResult(response, result);
  watchForSilence(response);
}

/**
 * @param {express.Response} response
 * @param {number} [status]
 * @param {unknown} [body]
 * @param {Record<string, string | string[]>} [headers]
 */
function send(response, status, body, headers) {
  if (!status) return;
  response.status(status);
  if (headers) response.set(headers);
  if (body instanceof Readable) {
    pipeline(body, response, (error) => error && console.error(error));
  } else {
    response.send(body);
  }
}

/** @param {express.Response} response */
function watchForSilence(response) {
  if (response.headersSent) return;
  const timer = setTimeout(() => {
    if (response.headersSent) return;
    console.error(
      `the function returned ${SILENCE_MS / 1000} s ago, and has not answered. It was called in Fission's form, where it ` +
        "must return {status, body}, call its callback, or use context.response. If it has another form, set the " +
        "variable HANDLER_FORM to fetch, node or lambda",
    );
  }, SILENCE_MS);
  response.once("close", () => clearTimeout(timer));
}

/**
 * @param {Function} userFunction
 * @param {import("ws").WebSocket} socket
 * @param {Set<import("ws").WebSocket>} clients
 */
async function callWithSocket(userFunction, socket, clients) {
  socket.on("error", console.error);
  try {
    await userFunction(socket, clients);
  } catch (error) {
    console.error(error);
    socket.close(1011);
  }
}
