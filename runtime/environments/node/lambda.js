// The form `(event, context)`: AWS Lambda's handler, with the HTTP event and result of payload format 2.0.

import { isUtf8 } from "node:buffer";
import { totalmem } from "node:os";

import { waitUntil } from "./background.js";
import { sendError } from "./http.js";
import { LazyClient, invoke } from "./invoke.js";
import { checkBodySize, clientUrl, hasBody, keepRawBody, pathParams } from "./request.js";

/** @import { Handler, Request, Response } from "./http.js" */

const TEXT_TYPES = /^(text\/|application\/([\w.-]+\+)?(json|xml|javascript)\s*(;|$))/i;
/** The router names a timeout only if it is not this one. */
const USUAL_TIMEOUT_MS = 60_000;
const MEMORY_MB = String(Math.floor(Math.min(process.constrainedMemory() || Infinity, totalmem()) / 2 ** 20));

/**
 * @param {Function} userFunction
 * @returns {Handler}
 */
export function lambdaHandler(userFunction) {
  return {
    async request(request, response) {
      try {
        if (hasBody(request)) await keepRawBody(request);
        checkBodySize(request);
        sendResult(response, await call(userFunction, toEvent(request), toContext(request)));
      } catch (error) {
        sendError(response, error);
      }
    },
  };
}

/**
 * A handler of three parameters may answer through its callback.
 *
 * @param {Function} userFunction
 * @param {object} event
 * @param {object} context
 */
function call(userFunction, event, context) {
  if (userFunction.length < 3) return userFunction(event, context);
  return new Promise((resolve, reject) => {
    /** @type {(error: unknown, result: unknown) => void} */
    const callback = (error, result) => (error ? reject(error) : resolve(result));
    const result = userFunction(event, context, callback);
    if (result instanceof Promise) result.then(resolve, reject);
  });
}

/**
 * The event for a request whose body has been kept. As on AWS, a field with nothing in it is absent.
 *
 * @param {Request} request
 */
export function toEvent(request) {
  const { target, host, isSecure } = clientUrl(request);
  const [rawPath, rawQueryString = ""] = target.split(/\?(.*)/s);
  const joined = Object.entries(request.headersDistinct).map(([name, values]) => [name, values?.join(",")]);
  const headers = { ...Object.fromEntries(joined), host, "x-forwarded-proto": isSecure ? "https" : "http" };
  const query = new URLSearchParams(rawQueryString);
  const now = new Date();
  const [, day, month, year, time] = now.toUTCString().split(" ");
  /** @type {Record<string, unknown>} */
  const event = {
    version: "2.0",
    routeKey: "$default",
    rawPath,
    rawQueryString,
    headers,
    requestContext: {
      accountId: "anonymous",
      apiId: headers["x-fission-function-name"] ?? "",
      domainName: host,
      domainPrefix: host.split(/[.:]/)[0],
      http: {
        method: request.method,
        path: rawPath,
        protocol: "HTTP/1.1",
        // The router adds the last address. A client can write the others.
        sourceIp: headers["x-forwarded-for"]?.split(",").at(-1).trim() ?? request.socket.remoteAddress,
        userAgent: headers["user-agent"] ?? "",
      },
      requestId: headers["x-fission-request-id"] ?? "",
      routeKey: "$default",
      stage: "$default",
      time: `${day}/${month}/${year}:${time} +0000`,
      timeEpoch: now.getTime(),
    },
    isBase64Encoded: false,
  };
  if (request.headers.cookie) event.cookies = request.headers.cookie.split(/;\s*/).filter(Boolean);
  if (query.size > 0) {
    /** @type {Map<string, string>} */
    const values = new Map();
    for (const [name, value] of query) values.set(name, values.has(name) ? `${values.get(name)},${value}` : value);
    event.queryStringParameters = Object.fromEntries(values);
  }
  if (headers["x-meitner-params"]) event.pathParameters = pathParams(request);
  if (request.rawBody?.length) {
    const isText = TEXT_TYPES.test(headers["content-type"] ?? "") && isUtf8(request.rawBody);
    event.body = request.rawBody.toString(isText ? "utf8" : "base64");
    event.isBase64Encoded = !isText;
  }
  return event;
}

/** @param {Request} request */
function toContext(request) {
  const { headers } = request;
  const deadline = Date.now() + Number(headers["x-meitner-timeout"] ?? USUAL_TIMEOUT_MS);
  const name = headers["x-fission-function-name"] ?? "";
  return {
    awsRequestId: headers["x-fission-request-id"] ?? "",
    functionName: name,
    functionVersion: "$LATEST",
    invokedFunctionArn: `arn:aws:lambda:local:000000000000:function:${name}`,
    memoryLimitInMB: MEMORY_MB,
    logGroupName: "",
    logStreamName: "",
    callbackWaitsForEmptyEventLoop: false,
    getRemainingTimeInMillis: () => Math.max(0, deadline - Date.now()),
    waitUntil,
    invoke: invoke.bind(request),
    meitner: new LazyClient(request),
  };
}

/**
 * A result with a `statusCode` describes the response. Any other is the body of a 200, as JSON.
 *
 * @param {Response} response
 * @param {any} result
 */
export function sendResult(response, result) {
  const described = result?.statusCode === undefined ? { statusCode: 200, body: result ?? "null" } : result;
  const { statusCode, headers, cookies, isBase64Encoded } = described;
  const body = described.body ?? "";
  const isText = typeof body === "string";
  const bytes = Buffer.from(isText ? body : JSON.stringify(body), isText && isBase64Encoded ? "base64" : "utf8");

  response.statusCode = Number(statusCode);
  response.setHeader("Content-Type", described === result && isText ? "text/plain; charset=utf-8" : "application/json");
  for (const [name, value] of Object.entries(headers ?? {})) {
    if (value === undefined || value === null || /^(content-length|transfer-encoding)$/i.test(name)) continue;
    response.setHeader(name, Array.isArray(value) ? value : String(value));
  }
  if (cookies?.length) response.appendHeader("Set-Cookie", cookies);
  response.end(bytes);
}
