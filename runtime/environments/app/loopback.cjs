// `meitner dev` has Node load this before an app, which on a laptop has no network of its own as it has in a pod.
// An HTTP server that would listen on every interface gets loopback, and one whose port is taken gets $PORT.
"use strict";

const { Server } = require("node:http");

// Node calls this once it has parsed the arguments of `listen`, and keeps it for modules that wrap it.
const bind = Server.prototype._listen2;

Server.prototype._listen2 = function (address, port, family, backlog, fd, ...rest) {
  const isTcp = family !== -1 && typeof fd !== "number" && !this._handle;
  if (!isTcp) return bind.call(this, address, port, family, backlog, fd, ...rest);
  if (!address || address === "0.0.0.0" || address === "::") [address, family] = ["127.0.0.1", 4];

  const offered = Number(process.env.PORT);
  if (offered && port !== offered) {
    const emit = this.emit;
    this.emit = (event, ...details) => {
      if (event === "error" || event === "listening") this.emit = emit;
      if (event !== "error" || details[0].code !== "EADDRINUSE") return emit.call(this, event, ...details);
      bind.call(this, address, offered, family, backlog, fd, ...rest);
      return true;
    };
  }
  return bind.call(this, address, port, family, backlog, fd, ...rest);
};
