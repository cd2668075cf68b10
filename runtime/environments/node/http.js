// The HTTP server, and the plain answers that every form of handler gives.

import http from "node:http";

import { acceptFirst } from "./accept.js";

/**
 * @typedef {{rawBody?: Buffer, waitUntil?: (work: unknown) => void, invoke?: Function, meitner?: object}} Additions
 * @typedef {http.IncomingMessage & Additions} Request
 * @typedef {http.ServerResponse} Response
 * @typedef {{request: object, response: object}} Messages The prototypes of one server's requests and responses.
 *
 * @typedef {object} Handler A loaded function or app, whatever its form.
 * @property {(request: Request, response: Response) => unknown} request
 * @property {(request: Request, socket: import("node:stream").Duplex, head: Buffer) => unknown} [upgrade]
 * @property {() => void} [close] Ends the connections that would never end by themselves.
 */

/** The client's fault. Its message is the answer. */
export class BadRequest extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Makes a server whose messages have classes of their own, so that a form can add methods to all of them at once.
 *
 * @param {Handler["request"]} listener
 */
export function createServer(listener) {
  class IncomingMessage extends http.IncomingMessage {}
  /** @extends {http.ServerResponse<any>} */
  class ServerResponse extends http.ServerResponse {}
  // The router decides how long a request may take and how long a connection may idle.
  const limits = { keepAliveTimeout: 0, requestTimeout: 0, maxHeaderSize: 128 * 1024 };
  const server = http.createServer({ IncomingMessage, ServerResponse, ...limits });
  acceptFirst(server, listener);
  return { server, messages: { request: IncomingMessage.prototype, response: ServerResponse.prototype } };
}

/**
 * @param {Response} response
 * @param {number} status
 * @param {string} text
 */
export function sendText(response, status, text) {
  const headers = { "Content-Type": "text/plain; charset=utf-8", "Content-Length": Buffer.byteLength(text) };
  response.writeHead(status, headers).end(text);
}

/**
 * Ends a request that has failed. What the handler threw goes to the log, and not to the client.
 *
 * @param {Response} response
 * @param {unknown} error
 */
export function sendError(response, error) {
  if (error instanceof BadRequest && !response.headersSent) return sendText(response, error.status, error.message);
  console.error(error);
  if (!response.headersSent) {
    sendText(response, 500, "Internal server error");
  } else if (!response.writableEnded) {
    response.destroy();
  }
}
