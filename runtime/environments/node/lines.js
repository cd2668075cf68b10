// Begins each line that is printed for a request with `[request=<id> release=<name>] `.
//
// Two things know whose code runs. A variable follows a request through its events and its promises, at little cost.
// An async hook follows it into timers and other callbacks too, as AsyncLocalStorage does, but makes a small request a
// quarter slower. So the hook is turned off while a function prints nothing, and on for good once it has printed.
//
// The environment for apps has Node load this same text as CommonJS, so it has neither imports nor exports.

/**
 * @typedef {import("node:http").IncomingHttpHeaders} RequestHeaders They stand for their request.
 * @typedef {import("node:events").EventEmitter} Emitter
 */

const REQUEST_ID = "x-fission-request-id";
const MAX_ID_LENGTH = 128;
const RELEASE = /^meitner-release=([a-z0-9.-]{1,253})(,|$)/;
const REQUEST_EVENTS = new Set(["request", "upgrade", "checkContinue"]);

/** After this many requests with no line, promises are followed. Doing so at once would slow a cold start. */
const FIRST_REQUESTS = 10;
/** After this many, the async hook is turned off. */
const SILENT_REQUESTS = 1000;
/** The key under which a promise, a timer or the like holds the request that made it. */
const OWNER = Symbol("request");

/** @type {RequestHeaders | undefined} */
let running;
/** @type {RequestHeaders | undefined} The request out of whose event an error is on its way up. */
let throwing;
/** @type {typeof import("node:async_hooks")} */
let asyncHooks;
/** @type {import("node:async_hooks").AsyncHook} */
let hook;
let isHookOn = false;
let silentRequests = 0;
let hasPrinted = false;

/** @returns {RequestHeaders | undefined} */
function currentRequest() {
  return running ?? (isHookOn ? /** @type {any} */ (asyncHooks.executionAsyncResource())[OWNER] : undefined);
}

/** @param {any} resource */
function markOwner(resource) {
  resource[OWNER] = currentRequest();
}

/** @param {boolean} isOn */
function turnHook(isOn) {
  isHookOn = isOn;
  if (isOn) hook.enable();
  else hook.disable();
}

/** Nothing is followed before the first request, so the load is as fast as it would be. */
function countRequest() {
  if (hasPrinted) return;
  silentRequests++;
  if (silentRequests === 1) turnHook(true);
  if (silentRequests === FIRST_REQUESTS) followPromises();
  if (silentRequests === SILENT_REQUESTS) turnHook(false);
}

/** @param {RequestHeaders | undefined} writer */
function countLine(writer) {
  // With the hook off, a line with no writer may be a request's all the same.
  if (hasPrinted || (!writer && silentRequests < SILENT_REQUESTS)) return;
  hasPrinted = true;
  turnHook(true);
}

/**
 * Logs what Node does next about an uncaught error as a request's.
 *
 * @param {RequestHeaders | undefined} request
 */
function blame(request) {
  running ??= request;
  process.nextTick(() => (running = undefined));
}

function followPromises() {
  process.getBuiltinModule("node:v8").promiseHooks.createHook({
    init: markOwner,
    before: (/** @type {any} */ promise) => void (running = promise[OWNER]),
    after: () => void (running = undefined),
  });
  // Node emits this before it takes a rejection for an uncaught error. A listener would keep it from doing so.
  const { emit } = process;
  /** @type {Emitter} */ (process).emit = function (...event) {
    if (event[0] === "unhandledRejection") blame(event[2]?.[OWNER]);
    return Reflect.apply(emit, this, event);
  };
}

/** @param {RequestHeaders} headers */
function prefixOf(headers) {
  // A client chooses the id, so whatever could end it or the line is percent-encoded.
  const id = String(headers[REQUEST_ID])
    .slice(0, MAX_ID_LENGTH)
    .replace(/[^!-~]|[%[\]]/g, (character) => `%${Buffer.from(character, "latin1").toString("hex").toUpperCase()}`);
  const release = RELEASE.exec(String(headers.baggage))?.[1];
  return release ? `[request=${id} release=${release}] ` : `[request=${id}] `;
}

/**
 * Emits an event as part of a request.
 *
 * @param {RequestHeaders} headers
 * @param {Function} emit
 * @param {Emitter} emitter
 * @param {unknown[]} event
 * @returns {boolean}
 */
function emitWithin(headers, emit, emitter, event) {
  const outer = running;
  running = headers;
  let hadListeners;
  try {
    hadListeners = Reflect.apply(emit, emitter, event);
    return hadListeners;
  } finally {
    running = outer;
    // To catch the error and throw it again would make Node report this line as its place.
    if (hadListeners === undefined) {
      throwing = headers;
      process.nextTick(() => (throwing = undefined));
    }
  }
}

/**
 * Makes an emitter's events part of a request. They come from its connection, which is older than the request.
 *
 * @param {Emitter} emitter
 * @param {RequestHeaders} headers
 */
function bindEvents(emitter, headers) {
  const { emit } = emitter;
  emitter.emit = function (...event) {
    return this.listenerCount(event[0]) > 0 ? emitWithin(headers, emit, this, event) : Reflect.apply(emit, this, event);
  };
}

/** Has every HTTP server handle each of the router's requests with that request as the current one. */
function followRequests() {
  const { prototype } = process.getBuiltinModule("node:net").Server;
  const inherited = Object.getPrototypeOf(prototype);
  const own = Object.hasOwn(prototype, "emit") ? prototype.emit : undefined;
  /** @param {any[]} event */
  prototype.emit = function (...event) {
    const emit = own ?? inherited.emit;
    const headers = REQUEST_EVENTS.has(event[0]) ? event[1]?.headers : undefined;
    if (!headers?.[REQUEST_ID] || !event[2]?.emit || isTurnedOff()) return Reflect.apply(emit, this, event);
    countRequest();
    bindEvents(event[1], headers);
    // This is the response, or a WebSocket's connection.
    bindEvents(event[2], headers);
    return emitWithin(headers, emit, this, event);
  };
}

/** @type {boolean | undefined} */
let isOff;

/** A function's variables may come with its load, so this is not read before its first request. */
function isTurnedOff() {
  return (isOff ??= process.env.LOG_PREFIX === "off");
}

/** @param {NodeJS.WriteStream} stream */
function addPrefixes(stream) {
  const { write } = stream;
  let isInLine = false;
  /** @type {RequestHeaders | undefined} */
  let lastWriter;

  /**
   * @param {string} text
   * @param {RequestHeaders | undefined} writer
   */
  function withPrefixes(text, writer) {
    const prefix = writer ? prefixOf(writer) : "";
    // A line that another request has left open is ended, so that no line holds the words of two.
    const start = !isInLine ? prefix : writer === lastWriter ? "" : `\n${prefix}`;
    return start + text.replace(/\n(?!$)/g, () => `\n${prefix}`);
  }

  /**
   * @param {any} chunk
   * @param {any[]} rest
   */
  stream.write = function (chunk, ...rest) {
    const encoding = typeof chunk === "string" ? rest[0] : undefined;
    if (Buffer.isEncoding(encoding)) chunk = Buffer.from(chunk, encoding);
    const isText = typeof chunk === "string";
    if ((!isText && !(chunk instanceof Uint8Array)) || chunk.length === 0) {
      return Reflect.apply(write, this, [chunk, ...rest]);
    }
    const writer = currentRequest();
    countLine(writer);
    let written = chunk;
    if (writer || (isInLine && lastWriter)) {
      // Latin-1 keeps every byte as it is.
      if (isText) written = withPrefixes(chunk, writer);
      else written = Buffer.from(withPrefixes(Buffer.from(chunk).toString("latin1"), writer), "latin1");
    }
    isInLine = chunk.at(-1) !== (isText ? "\n" : 0x0a);
    lastWriter = writer;
    return Reflect.apply(write, this, [written, ...rest]);
  };
  return stream;
}

/** Node makes each stream at its first use, and so it stays. */
function followStreams() {
  for (const name of ["stdout", "stderr"]) {
    const original = Object.getOwnPropertyDescriptor(process, name);
    const open = original?.get;
    /** @type {NodeJS.WriteStream | undefined} */
    let stream;
    if (open) Object.defineProperty(process, name, { ...original, get: () => (stream ??= addPrefixes(open())) });
  }
}

/**
 * Has an uncaught error logged as its request's. If it is fatal, Node's own report follows, with no prefix.
 *
 * @param {unknown} error
 */
function watchUncaughtError(error) {
  blame(throwing);
  const isFatal = process.listenerCount("uncaughtException") === 0 && !process.hasUncaughtExceptionCaptureCallback();
  if (isFatal && currentRequest()) console.error(error);
}

// An app may run on a Node that is older than 20.16. Its lines then stay as they are.
if (typeof process.getBuiltinModule === "function" && process.env.LOG_PREFIX !== "off") {
  asyncHooks = process.getBuiltinModule("node:async_hooks");
  hook = asyncHooks.createHook({ init: (_id, _type, _trigger, resource) => markOwner(resource) });
  followStreams();
  followRequests();
  process.on("uncaughtExceptionMonitor", watchUncaughtError);
}
