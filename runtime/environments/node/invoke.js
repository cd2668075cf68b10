// Calls the function for one request, in either of Fission's two styles.

import { Readable, pipeline } from "node:stream";

/**
 * A function of two parameters answers through its callback. Any other returns `{status, body, headers}`;
 * with no status, it has taken over `context.response`.
 *
 * @param {Function} userFunction
 * @param {import("express").Request} request
 * @param {import("express").Response} response
 */
export async function invoke(userFunction, request, response) {
  /**
   * @param {number} [status]
   * @param {unknown} [body]
   * @param {Record<string, string | string[]>} [headers]
   */
  function answer(status, body, headers) {
    if (!status) return;
    response.status(status).set(headers ?? {});
    if (body instanceof Readable) {
      pipeline(body, response, (error) => error && console.error(error));
    } else {
      response.send(body);
    }
  }

  const context = { request, response };
  try {
    if (userFunction.length > 1) {
      await userFunction(context, answer);
      return;
    }
    const result = await userFunction(context);
    if (result && typeof result === "object") {
      answer(result.status, result.body, result.headers);
    } else if (!response.headersSent) {
      throw new TypeError(`the function returned ${typeof result}, not an object such as {status: 200, body: "hello"}`);
    }
  } catch (error) {
    console.error(error);
    if (!response.headersSent) {
      response.status(500).type("text").send("Internal server error");
    } else if (!response.writableEnded) {
      response.destroy();
    }
  }
}
