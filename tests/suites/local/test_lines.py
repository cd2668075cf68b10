"""Each line that a function prints for a request names that request, and its calls pass the trace context on."""

import http.client
import http.server
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from harness import eventually, write_files
from harness.runtime import Runtime

TOGETHER = 4
# `work` prints, waits until all requests are under way, prints again, and fails if the request asks for that.
NODE = """
let arrived = 0;
async function work(name) {
  console.log(`${name} one\\n${name} two`);
  for (arrived++; arrived < TOGETHER; ) await new Promise((resolve) => setTimeout(resolve, 5));
  process.stdout.write(Buffer.from(`${name} thr`));
  process.stdout.write("ée\\n");
  setTimeout(() => console.error(`${name} four`), 5);
  if (name === "r0") throw new Error(`${name} failed`);
}
""".replace("TOGETHER", str(TOGETHER))
PYTHON = """
import asyncio, logging, sys, threading
from concurrent.futures import ThreadPoolExecutor
barrier, pool = threading.Barrier(TOGETHER), ThreadPoolExecutor(1)
def work(name):
    print(f"{name} one\\n{name} two")
    print(name, end=" ")
    barrier.wait()
    sys.stdout.buffer.write("thrée\\n".encode())
    pool.submit(logging.getLogger("own").warning, f"{name} four").result()
    if name == "r0": raise ValueError(f"{name} failed")
    return "done"
""".replace("TOGETHER", str(TOGETHER))
ASGI = """
async def main(scope, receive, send):
    if scope["type"] == "http":
        await asyncio.to_thread(work, dict(scope["headers"])[b"name"].decode())
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})
"""
HANDLERS = {
    "node-fission": "exports.main = async ({request}) => (await work(request.get('name')), {status: 200});",
    "node-fetch": "exports.main = {fetch: async (request) => new Response(await work(request.headers.get('name')))};",
    "node-listener": "exports.main = async (req, res) => res.end(await work(req.headers.name));",
    "node-lambda": "exports.main = async (event, context) => (await work(event.headers.name), {statusCode: 200});",
    "node-server": "exports.main = require('http').createServer(async (q, r) => r.end(await work(q.headers.name)));",
    "python-fission": "from flask import request\ndef main(): return work(request.headers['name'])",
    "python-async": "async def main(request): return await asyncio.to_thread(work, request.headers['name'])",
    "python-lambda": "def main(event, context): return work(event['headers']['name'])",
    "python-wsgi": "def main(environ, start): work(environ['HTTP_NAME']); start('200 OK', []); return []",
    "python-asgi": ASGI,
}
APPS = {
    "node": (
        "node main.js",
        {
            "main.js": NODE + "require('http').createServer((req, res) => req.resume().on('end', () => "
            "work(req.headers.name).catch(console.error).then(() => res.end()))).listen(process.env.PORT, '127.0.0.1');"
        },
    ),
    "uvicorn": ("python3 -m uvicorn main:main --port $PORT --no-access-log", {"main.py": PYTHON + ASGI}),
    "flask": (
        "python3 -m flask --app main run --port $PORT",
        {
            "main.py": PYTHON + "import flask\napp = flask.Flask('main')\n"
            "app.post('/')(lambda: work(flask.request.headers['name']))"
        },
    ),
}


def headers(name):
    return {"Name": name, "X-Fission-Request-Id": f"id-{name}", "Baggage": "meitner-release=shop-7,user=1"}


def lines_of(runtime, name):
    prefix = f"[request=id-{name} release=shop-7] "
    return [line.removeprefix(prefix) for line in runtime.output.splitlines() if line.startswith(prefix)]


def check_overlapping_requests(runtime, words=("one", "two", "thrée", "four")):
    names = [f"r{number}" for number in range(TOGETHER)]
    with ThreadPoolExecutor(TOGETHER) as pool:
        list(pool.map(lambda name: runtime.http.post("/", b"body", headers=headers(name)), names))

    def check():
        for name in names:
            own = [line for line in lines_of(runtime, name) if re.fullmatch(r"r\d \w+", line) and "failed" not in line]
            assert sorted(own) == sorted(f"{name} {word}" for word in words), runtime.output
        assert any("r0 failed" in line for line in lines_of(runtime, "r0")), runtime.output
        return True

    eventually(check)


@pytest.mark.parametrize("form", HANDLERS)
def test_overlapping_requests_of_a_handler_each_have_their_own_lines(tmp_path, form):
    file, shared = ("main.js", NODE) if form.startswith("node") else ("main.py", PYTHON)
    with Runtime(tmp_path, file, shared + HANDLERS[form]) as runtime:
        assert runtime.load().status < 300
        check_overlapping_requests(runtime)
        # That holds for each line of the stack trace too.
        assert all(line.startswith("[request=id-r") for line in runtime.output.splitlines()), runtime.output


@pytest.mark.parametrize("app", APPS)
def test_overlapping_requests_of_an_app_each_have_their_own_lines(tmp_path, app):
    command, files = APPS[app]
    # Python loads nothing of the user's in a virtual environment, so this is the one that the tests' was made from.
    variables = {"PYTHONPATH": next(path for path in sys.path if path.endswith("site-packages"))}
    with Runtime(tmp_path, "app", command.replace("python3", f"{sys.base_prefix}/bin/python3")) as runtime:
        write_files(tmp_path / "package", files)
        loaded = runtime.load(variables=variables)
        assert loaded.status == 200, loaded.text
        check_overlapping_requests(runtime)


def test_overlapping_requests_of_a_program_each_have_their_own_lines(tmp_path):
    script = f"""
        printf "$HTTP_NAME one\\n$HTTP_NAME " >&2; touch ../$HTTP_NAME.began
        until [ "$(ls .. | grep -c began)" = {TOGETHER} ]; do sleep 0.01; done
        printf two >&2; [ $HTTP_NAME != r0 ] || {{ printf "\\nr0 failed" >&2; exit 3; }}"""
    with Runtime(tmp_path, "main.sh", script) as runtime:
        assert runtime.load().status < 300
        check_overlapping_requests(runtime, words=("one", "two"))
        assert lines_of(runtime, "r0")[-1] == "the function failed with exit status: 3"


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("main.js", "exports.main = (req, res) => { setTimeout(() => { throw new Error('late'); }); res.end(); };"),
        ("main.js", "exports.main = (req, res) => { Promise.reject(new Error('late')); res.end(); };"),
        ("main.js", "exports.main = (req, res) => res.on('finish', () => { throw new Error('late'); }).end();"),
        ("main.py", "import threading\ndef main(): threading.Thread(target=int, args=['late']).start(); return ''"),
        ("main.py", "def main(request): request.wait_until(lambda: int('late')); return ''"),
        ("app", "node -e \"http.createServer((_, it) => it.end(() => late())).listen($PORT, '127.0.0.1')\""),
    ],
)
def test_an_error_that_nothing_catches_is_its_requests(tmp_path, file, code):
    with Runtime(tmp_path, file, code) as runtime:
        assert runtime.load().status < 300
        assert runtime.http.get("/", headers=headers("a")).status == 200
        eventually(lambda: any(re.match(r"\w*Error: .*late", line) for line in lines_of(runtime, "a")))


def test_a_node_function_that_has_long_been_silent_still_names_its_requests(tmp_path):
    code = NODE + "exports.main = async (req, res) => res.end(req.headers.name && (await work(req.headers.name)));"
    with Runtime(tmp_path, "main.js", code) as runtime:
        assert runtime.load().status < 300
        with closing(http.client.HTTPConnection("127.0.0.1", runtime.port)) as connection:
            for _ in range(1010):
                connection.request("GET", "/", headers={"X-Fission-Request-Id": "silent"})
                connection.getresponse().read()
        check_overlapping_requests(runtime)


GREETERS = {
    "main.js": "exports.main = (req, res) => { console.log('hello'); res.end(); };",
    "main.py": "def main(): print('hello'); return ''",
    "main.sh": "echo hello >&2",
}


@pytest.mark.parametrize("file", GREETERS)
def test_a_client_cannot_forge_a_prefix_and_a_request_with_no_id_has_none(tmp_path, file):
    with Runtime(tmp_path, file, GREETERS[file]) as runtime:
        assert runtime.load().status < 300
        forged = {"X-Fission-Request-Id": "a release=b] [request=c]\t%0A", "Baggage": "meitner-release=d] e"}
        runtime.http.get("/", headers=forged)
        first = "[request=a%20release=b%5D%20%5Brequest=c%5D%09%250A] hello\n"
        eventually(lambda: runtime.output == first)
        runtime.http.get("/")
        eventually(lambda: runtime.output == first + "hello\n")


@pytest.mark.parametrize("file", GREETERS)
def test_a_function_can_turn_the_prefix_off(tmp_path, file):
    with Runtime(tmp_path, file, GREETERS[file]) as runtime:
        assert runtime.load(variables={"LOG_PREFIX": "off"}).status < 300
        runtime.http.get("/", headers=headers("a"))
        eventually(lambda: runtime.output == "hello\n")


@pytest.fixture
def platform():
    """Stands at MEITNER_URL, and keeps the headers of each call."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.seen.append([self.headers[name] for name in ("baggage", "traceparent", "tracestate")])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    with ExitStack() as stack:
        server = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        yield server


CALLERS = {
    "main.js": "exports.main = async (req, res) => { await req.invoke('a'); await req.meitner.getJob('1');"
    "await req.invoke('a', {headers: {traceparent: 'own'}}); res.end(); };",
    "main.py": "def main(request):\n request.invoke('a'); request.meitner.get_job('1')\n"
    " request.invoke('a', headers={'Traceparent': 'own'}); return ''",
}


@pytest.mark.parametrize("file", CALLERS)
def test_a_handlers_calls_stay_in_its_trace_unless_they_name_another(tmp_path, platform, file):
    context = {"baggage": "meitner-release=shop-7", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01", "tracestate": "a=b"}
    with Runtime(tmp_path, file, CALLERS[file], MEITNER_URL=f"http://127.0.0.1:{platform.server_port}") as runtime:
        assert runtime.load().status < 300
        assert runtime.http.get("/", headers=context).status == 200
    passed = list(context.values())
    assert platform.seen == [passed, passed, [context["baggage"], "own", None]]
