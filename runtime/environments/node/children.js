// Starts fresh copies of this server, so that one pod can prove that many functions load. The fetcher asks for them.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { homedir, tmpdir } from "node:os";
import path from "node:path";

/** @import { AddressInfo, Server, Socket } from "node:net" */

const MARK = ".meitner-children";
const LOOPBACK = "127.0.0.1";

/**
 * Takes requests for children until the result is closed.
 *
 * Only a container's first process does, as only that can tell whether a child has left anything behind.
 *
 * @param {string} volume
 */
export async function offerChildren(volume) {
  if (process.pid !== 1) return undefined;
  const server = createServer({ allowHalfOpen: true }, (caller) => {
    caller.on("error", () => {});
    runChild(caller).catch(() => caller.destroy());
  });
  try {
    writeFileSync(path.join(volume, MARK), String(await listen(server)));
    return server;
  } catch {
    // With no mark, each function is proven in a pod of its own.
    server.close();
    return undefined;
  }
}

/**
 * Runs a child until the caller ends its side of the connection.
 *
 * @param {Socket} caller
 */
async function runChild(caller) {
  const before = traces();
  const placeholder = createServer();
  const port = await listen(placeholder);
  await once(placeholder.close(), "close");
  const env = { ...process.env, RUNTIME_HOST: LOOPBACK, RUNTIME_PORT: String(port) };
  const command = [...process.execArgv, ...process.argv.slice(1)];
  const child = spawn(process.execPath, command, { env, stdio: "inherit" });
  await once(child, "spawn");
  const exited = once(child, "exit");
  caller.write(`${port}\n`);
  await once(caller.resume(), "end").finally(() => child.kill("SIGKILL"));
  await exited;
  caller.end(traces() === before ? "clean\n" : "");
}

/** @param {Server} server */
async function listen(server) {
  await once(server.listen(0, LOOPBACK), "listening");
  return /** @type {AddressInfo} */ (server.address()).port;
}

/** The container's processes, and the files in the places where code usually writes. */
function traces() {
  const names = ["/proc", "/tmp", "/var/tmp", "/dev/shm", tmpdir(), homedir(), "."].map((directory) => {
    try {
      return readdirSync(directory).sort();
    } catch {
      return [];
    }
  });
  return JSON.stringify(names);
}
