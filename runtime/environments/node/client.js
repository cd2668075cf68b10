// What `context.meitner` does: background calls, state, topics and workflows. It is loaded at its first use.
// It imports nothing, so that a copy of it gives an editor its types.

/**
 * @typedef {string | number} Duration A text such as `1h30m`, or a number of seconds.
 * @typedef {"pending" | "running" | "succeeded" | "failed"} Status
 *
 * @typedef {object} Job
 * @property {Status} status
 * @property {number} attempts
 * @property {string} [reason] Why it failed.
 * @property {string} [error] What went wrong in its last try.
 * @property {{status: number, contentType: string, body?: any, bodyBase64?: string}} [result] The last answer.
 *
 * @typedef {object} Run
 * @property {Status} status
 * @property {number} attempts
 * @property {"Running" | "Succeeded" | "Failed" | "Cancelled" | "TimedOut"} phase
 * @property {string[]} [activeStates]
 * @property {any} [output]
 * @property {string} [errorType]
 * @property {string} [cause]
 */

const UPDATE_TRIES = 100;
const MAX_UPDATE_PAUSE_MS = 250;

/** The platform has refused a request. */
export class MeitnerError extends Error {
  name = "MeitnerError";

  /**
   * @param {number} status The HTTP status, such as 412 for a version that has changed, or 429 for a quota.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The jobs and runs that it starts stay on the Release of the request that is being handled. */
export class Client {
  #context;

  /** @param {Record<string, string>} context The request's headers that name its Release and its trace. */
  constructor(context) {
    this.#context = context;
  }

  /**
   * Has a function called in the background, with a POST. A path and a query may follow its name.
   *
   * @param {string} target
   * @param {unknown} [body] A text or bytes are sent as they are, and anything else as JSON.
   * @param {{delay?: Duration, dedupKey?: string}} [options] While a job with that key is unfinished, no other is made.
   * @returns {Promise<string>} The job's id.
   */
  async enqueue(target, body, { delay, dedupKey } = {}) {
    const headers = {
      "x-fission-invoke-mode": "async",
      "x-fission-dedup-key": dedupKey,
      "x-meitner-delay": duration(delay),
    };
    const { text } = await this.#send("POST", `/call/${target}`, headers, asItIs(body));
    return JSON.parse(text).invocationId.replace("asyncinv/", "");
  }

  /**
   * @param {string} id
   * @param {{wait?: number}} [options] How many seconds to wait for its end, up to 30.
   * @returns {Promise<Job>}
   */
  async getJob(id, { wait } = {}) {
    const path = `/.meitner/jobs/${segment(id.replace("asyncinv/", ""))}`;
    return JSON.parse((await this.#send("GET", path, preferWait(wait))).text);
  }

  /**
   * Reads a key whose value is JSON.
   *
   * @template [T=any]
   * @param {string} key
   * @returns {Promise<{value: T, version: number} | undefined>} Nothing if it is absent.
   */
  async getState(key) {
    try {
      const { text, headers } = await this.#send("GET", `/state/${segment(key)}`);
      return { value: JSON.parse(text), version: Number(headers.get("x-fission-state-version")) };
    } catch (error) {
      if (error instanceof MeitnerError && error.status === 404) return undefined;
      throw error instanceof SyntaxError ? new SyntaxError(`the value of ${key} is not JSON`, { cause: error }) : error;
    }
  }

  /**
   * Writes a key, as JSON.
   *
   * @param {string} key
   * @param {unknown} value
   * @param {{ttl?: Duration, ifVersion?: number}} [options] With `ifVersion: 0` the key must be absent.
   * @returns {Promise<number>} Its new version.
   */
  async setState(key, value, { ttl, ifVersion } = {}) {
    if (value === undefined) throw new TypeError(`the new value of ${key} is undefined`);
    const conditions = { "x-fission-state-ttl": duration(ttl), "if-match": ifVersion?.toString() };
    const { headers } = await this.#send("PUT", `/state/${segment(key)}`, conditions, asJson(value));
    return Number(headers.get("x-fission-state-version"));
  }

  /**
   * @param {string} key
   * @param {{ifVersion?: number}} [options]
   * @returns {Promise<void>}
   */
  async deleteState(key, { ifVersion } = {}) {
    await this.#send("DELETE", `/state/${segment(key)}`, { "if-match": ifVersion?.toString() });
  }

  /**
   * Lists all keys that begin with a prefix, in order.
   *
   * @param {string} [prefix]
   * @returns {Promise<string[]>}
   */
  async listState(prefix = "") {
    const keys = [];
    const query = new URLSearchParams({ prefix, limit: "1000" });
    for (;;) {
      const page = JSON.parse((await this.#send("GET", `/state?${query}`)).text);
      keys.push(...page.keys);
      if (!page.cursor) return keys;
      query.set("cursor", page.cursor);
    }
  }

  /**
   * Replaces a key's value with what `change` makes of it. If another write comes between, `change` is called again.
   *
   * @template [T=any]
   * @param {string} key
   * @param {(value: T | undefined) => T | Promise<T>} change
   * @param {{ttl?: Duration}} [options]
   * @returns {Promise<T>} The value that was written.
   */
  async updateState(key, change, { ttl } = {}) {
    for (let tries = 1; ; tries++) {
      const entry = await this.getState(key);
      const value = await change(entry?.value);
      try {
        await this.setState(key, value, { ttl, ifVersion: entry?.version ?? 0 });
        return value;
      } catch (error) {
        // After any other error the write may have been done, and must not be done again.
        if (!(error instanceof MeitnerError && error.status === 412) || tries === UPDATE_TRIES) throw error;
      }
      await new Promise((resolve) => setTimeout(resolve, Math.random() * Math.min(2 ** tries, MAX_UPDATE_PAUSE_MS)));
    }
  }

  /**
   * @param {string} topic
   * @param {unknown} event A text or bytes are sent as they are, and anything else as JSON.
   * @returns {Promise<void>}
   */
  async publish(topic, event) {
    await this.#send("POST", `/topics/${segment(topic)}`, {}, asItIs(event));
  }

  /**
   * @param {string} workflow
   * @param {unknown} [input]
   * @param {{dedupKey?: string}} [options] While a run with that key is unfinished, no other is started.
   * @returns {Promise<string>} The run's id.
   */
  async startRun(workflow, input = {}, { dedupKey } = {}) {
    const headers = { "x-fission-dedup-key": dedupKey };
    return JSON.parse((await this.#send("POST", `/workflows/${segment(workflow)}`, headers, asJson(input))).text).runId;
  }

  /**
   * @param {string} id
   * @param {{wait?: number}} [options] How many seconds to wait for its end, up to 30.
   * @returns {Promise<Run>}
   */
  async getRun(id, { wait } = {}) {
    return JSON.parse((await this.#send("GET", `/.meitner/runs/${segment(id)}`, preferWait(wait))).text);
  }

  /**
   * Gives a run an outside event.
   *
   * @param {string} id
   * @param {string} event
   * @param {unknown} [data] The result of the state that waits for it.
   * @returns {Promise<void>}
   */
  async signalRun(id, event, data = null) {
    await this.#send("POST", `/runs/${segment(id)}/events/${segment(event)}`, {}, asJson(data));
  }

  /**
   * @param {string} id
   * @returns {Promise<void>}
   */
  async cancelRun(id) {
    await this.#send("POST", `/runs/${segment(id)}/cancel`);
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {Record<string, string | undefined>} [given] Headers. Those with no value are left out.
   * @param {Blob} [body]
   */
  async #send(method, path, given = {}, body = undefined) {
    const headers = new Headers(this.#context);
    for (const [name, value] of Object.entries(given)) {
      // A header's characters are bytes, so other text goes as its UTF-8.
      if (value !== undefined) headers.set(name, String.fromCharCode(...new TextEncoder().encode(value)));
    }
    const answer = await fetch(`${process.env.MEITNER_URL}${path}`, { method, headers, body, redirect: "manual" });
    const text = await answer.text();
    if (!answer.ok) throw new MeitnerError(answer.status, `${method} ${path}: ${answer.status} ${text.trim()}`);
    return { text, headers: answer.headers };
  }
}

/** @param {Duration | undefined} time */
function duration(time) {
  return typeof time === "number" ? `${Math.ceil(time * 1000)}ms` : time;
}

/** @param {number | undefined} seconds */
function preferWait(seconds) {
  if (seconds !== undefined && !Number.isFinite(seconds)) throw new TypeError("wait must be a number of seconds");
  return { prefer: seconds ? `wait=${Math.ceil(seconds)}` : undefined };
}

/** @param {string} name */
function segment(name) {
  // A URL drops these, even when they are encoded.
  if (["", ".", "..", undefined].includes(name)) throw new TypeError(`"${name}" cannot be a key, a name or an id`);
  return encodeURIComponent(name);
}

/** @param {unknown} value */
function asJson(value) {
  return new Blob([JSON.stringify(value)], { type: "application/json" });
}

/** @param {unknown} value */
function asItIs(value) {
  if (typeof value === "string") return new Blob([value], { type: "text/plain; charset=utf-8" });
  if (value instanceof Uint8Array) return new Blob([new Uint8Array(value)], { type: "application/octet-stream" });
  return value === undefined ? undefined : asJson(value);
}
