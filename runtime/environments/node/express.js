// Gives requests and responses Express's methods, without the cost of passing each through an app.

import { hash } from "node:crypto";
import { STATUS_CODES } from "node:http";

import express from "express";

import { waitUntil } from "./background.js";
import { LazyClient, invoke } from "./invoke.js";
import { sendError, sendText } from "./http.js";
import { pathParams } from "./request.js";

/** @import { Messages, Request, Response } from "./http.js" */

/**
 * Returns the function that finishes the work for one request, as Express's router would.
 *
 * @param {Messages} messages
 */
export function useExpress(messages) {
  const app = express().disable("x-powered-by");
  app.set("env", "production").set("etag", weakETag);
  Object.setPrototypeOf(messages.request, app.request);
  Object.setPrototypeOf(messages.response, app.response);
  Object.assign(messages.request, { baseUrl: "", waitUntil, invoke });

  /**
   * @param {Request} incoming
   * @param {Response} outgoing
   */
  return (incoming, outgoing) => {
    const request = /** @type {express.Request & Request} */ (incoming);
    const response = /** @type {express.Response} */ (outgoing);
    request.res = response;
    request.originalUrl = request.url;
    request.params = pathParams(request);
    request.meitner = new LazyClient(request);
    request.body = undefined;
    request.next = (/** @type {any} */ error) => finish(response, error);
    response.locals = Object.create(null);
    return { request, response };
  };
}

/**
 * The same value as Express's default, without its Hash object for each answer.
 *
 * @param {Buffer} body
 */
function weakETag(body) {
  return `W/"${body.length.toString(16)}-${hash("sha1", body, "base64").slice(0, 27)}"`;
}

/**
 * Ends a request that was handed on with `next`, as `sendFile` does when it finds no file.
 *
 * @param {Response} response
 * @param {{status?: number} | undefined} error
 */
function finish(response, error) {
  const status = error ? (error.status ?? 500) : 404;
  if (status >= 400 && status < 500 && !response.headersSent) sendText(response, status, STATUS_CODES[status] ?? "");
  else if (error) sendError(response, error);
}
