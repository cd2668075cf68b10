"""Small servers that know nothing of Meitner, and the specs that run them as apps."""

from typing import Any

from harness.manifests import Object, environment, function, image, route

# `node server.js [PORT [HOST]]`. It answers with what it was sent, and redirects /old.
NODE_SERVER = """
const http = require("node:http"), crypto = require("node:crypto");
const server = http.createServer(async (request, response) => {
  const { host, "x-forwarded-proto": scheme } = request.headers;
  if (request.url.endsWith("/old")) return response.writeHead(302, { Location: `${scheme}://${host}/new` }).end();
  if (request.url.endsWith("/exit")) process.exit(7);
  const hash = crypto.createHash("sha256");
  for await (const chunk of request) hash.update(chunk);
  const seen = { url: request.url, host, sha256: hash.digest("hex"), address: server.address().address };
  response.end(JSON.stringify({ ...seen, word: "WORD", pid: process.pid, env: process.env }));
});
server.listen(process.argv[2] ?? process.env.PORT, process.argv[3]);
"""

# `python3 server.py [PORT [HOST]]`. It closes a connection that has been idle for $IDLE seconds.
PYTHON_SERVER = """
import hashlib, http.server, json, os, sys, tempfile

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self):
        with tempfile.TemporaryFile(dir="/tmp"), tempfile.TemporaryFile(dir=os.environ["HOME"]):
            digest = hashlib.sha256(self.rfile.read(int(self.headers["Content-Length"] or 0))).hexdigest()
        seen = {"url": self.path, "host": self.headers["Host"], "sha256": digest, "word": "WORD", "pid": os.getpid()}
        body = json.dumps(seen).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)
        self.connection.settimeout(float(os.environ.get("IDLE", 60)))

    do_POST, log_message = do_GET, lambda *_: None

port, host = [*sys.argv[1:], None, None][:2]
http.server.ThreadingHTTPServer((host or os.environ["HOST"], int(port or os.environ["PORT"])), Handler).serve_forever()
"""

GO_SERVER = """
package main

import (
	"fmt"
	"log"
	"net/http"
)

func main() {
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "WORD ", r.URL) })
	log.Fatal(http.ListenAndServe("ADDRESS", nil))
}
"""


def app_environment(language: str, builder: bool = False, **container: Any) -> Object:
    """An Environment for servers, named <language>-app."""
    runtime = {"image": image(f"env-{language}"), "container": {"command": ["meitner-env-app"], **container}}
    return environment(language, f"{language}-app", builder, runtime=runtime)


def app(name: str, language: str, command: str, host: str = "", word: str = "one", **spec: Any) -> dict[str, Any]:
    """The files of an app at /<name> and below, whose command may run the language's server above."""
    file, code = {"node": ("server.js", NODE_SERVER), "python": ("server.py", PYTHON_SERVER)}[language]
    spec = {"originalRequest": True, "requestsPerPod": 50, **spec}
    return {
        f"specs/env-{language}-app.yaml": app_environment(language),
        f"specs/{name}.yaml": [
            function(name, f"{language}-app", command, **spec),
            route(name, prefix=f"/{name}", host=host),
        ],
        f"functions/{name}/{file}": code.replace("WORD", word),
    }


def go_app(address: str, host: str = "", word: str = "one") -> dict[str, Any]:
    """The files of a Go module at /go and below, whose server has a fixed address."""
    return {
        "specs/env-go-app.yaml": app_environment("go", builder=True),
        "specs/go.yaml": [
            function("go", "go-app", "./main", originalRequest=True),
            route("go", prefix="/go", host=host),
        ],
        "functions/go/go.mod": "module example.test/app\n\ngo 1.22\n",
        "functions/go/main.go": GO_SERVER.replace("WORD", word).replace("ADDRESS", address),
    }
