"""The parts of GitHub's and GitLab's REST APIs that previews use, written from their documentation."""

import base64
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from harness.manifests import Object
from harness.process import run

Answer = tuple[int, Any, dict[str, str]]
OUR_ID = 7
APP_NUMBER = 12
APP_CLIENT_ID = "Iv23liExample"
# Servers may give fewer than were asked for.
PAGE_SIZE = 2


class MockForge:
    def __init__(self, kind: str, host: str, repository: str, app_key: Path | None = None) -> None:
        self.is_gitlab, self.app_key = kind == "gitlab", app_key
        self.root = f"/projects/{quote(repository, safe='')}" if self.is_gitlab else f"/repos/{repository}"
        self.pulls: dict[int, Object] = {}
        self.statuses: list[Object] = []
        self.comments: list[Object] = []
        self.log: list[tuple[float, int]] = []
        # While set, this is the answer to everything.
        self.trouble: Answer | None = None
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                status, value, headers = forge.trouble or forge.answer(self.command, self.path, self.headers, body)
                text = json.dumps(value).encode()
                headers = {**headers, "ETag": f'W/"{hashlib.sha1(text).hexdigest()}"'}
                if status == 200 and self.command == "GET" and self.headers["If-None-Match"] == headers["ETag"]:
                    status, text = 304, b""
                forge.log.append((time.time(), status))
                self.send_response_only(status)
                for name, content in {**headers, "Content-Length": str(len(text))}.items():
                    self.send_header(name, content)
                self.end_headers()
                self.wfile.write(text)

            do_GET = do_POST = do_PUT = do_PATCH = handle_any

        self._server = ThreadingHTTPServer((host, 0), Handler)
        self._base = "/api/v4" if self.is_gitlab else "/api/v3"
        self.url = f"http://{host}:{self._server.server_port}{self._base}"

    def open(self, number: int, commit: str, draft: bool = False, fork: bool = False) -> None:
        source, shared = 2 if fork else 1, {"title": "A change", "draft": draft, "labels": []}
        if self.is_gitlab:
            ends = {"source_project_id": source, "target_project_id": 1, "target_branch": "main"}
            self.pulls[number] = {"iid": number, "sha": commit, "state": "opened", **ends, **shared}
        else:
            head, base = {"sha": commit, "ref": "a", "repo": {"id": source}}, {"ref": "main", "repo": {"id": 1}}
            self.pulls[number] = {"number": number, "state": "open", "head": head, "base": base, **shared}

    def limit_rate(self, until: int) -> None:
        spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(until)}
        self.trouble = (429, {}, {"RateLimit-Reset": str(until)}) if self.is_gitlab else (403, {}, spent)

    def answer(self, method: str, target: str, headers: Any, body: Any) -> Answer:
        path, query = urlsplit(target).path.removeprefix(self._base), dict(parse_qsl(urlsplit(target).query))
        token = (headers["Authorization"] or "").removeprefix("Bearer ")
        if self.app_key and path in (f"{self.root}/installation", "/app/installations/5/access_tokens"):
            return (
                (200, {"id": 5, "app_id": APP_NUMBER, "token": "token"}, {})
                if self._is_apps(token, self.app_key)
                else (401, {}, {})
            )
        if token != "token" or not headers["User-Agent"]:
            return 401, {"message": "Bad credentials"}, {}
        if path == "/user":
            return (403, {}, {}) if self.app_key else (200, {"id": OUR_ID}, {})
        if path == self.root:
            return 200, {"id": 1}, {}
        pulls, name = ("merge_requests", "name") if self.is_gitlab else ("pulls", "context")
        match [method, *re.sub(f"^{re.escape(self.root)}/", "", path).split("/")]:
            case ["GET", listing] if listing == pulls:
                return self._page([it for it in self.pulls.values() if it["state"] == query["state"]], query)
            case ["GET", listing, number] if listing == pulls:
                return 200, self.pulls[int(number)], {}
            case ["GET", "commits", commit, "status"] | ["GET", "repository", "commits", commit, "statuses"]:
                latest = list({it[name]: it for it in self.statuses if it["commit"] == commit}.values())
                return (
                    200,
                    [{**it, "status": it["state"]} for it in latest] if self.is_gitlab else {"statuses": latest},
                    {},
                )
            case ["POST", "statuses", commit]:
                endings = ["failed", "canceled"] if self.is_gitlab else ["failure", "error"]
                if body["state"] not in ["pending", "success", *endings] or len(body["description"]) > 140:
                    return 422, {}, {}
                self.statuses.append({**body, "commit": commit})
                return 201, {}, {}
            case ["GET", "issues", number, "comments"] | ["GET", "merge_requests", number, "notes"]:
                return self._page([it for it in self.comments if it["number"] == int(number)], query)
            case ["POST", "issues", number, "comments"] | ["POST", "merge_requests", number, "notes"]:
                self.comment(int(number), body["body"], OUR_ID)
                return 201, {}, {}
            case ["PATCH", "issues", "comments", index] | ["PUT", "merge_requests", _, "notes", index]:
                self.comments[int(index)]["body"] = body["body"]
                return 200, {}, {}
        return 404, {"message": "Not Found"}, {}

    def comment(self, number: int, text: str, author: int) -> None:
        comment: Object = {"id": len(self.comments), "number": number, "body": text}
        comment["author" if self.is_gitlab else "user"] = {"id": author, "type": "User"}
        if self.app_key and author == OUR_ID:
            comment |= {"user": {"id": 99, "type": "Bot"}, "performed_via_github_app": {"id": APP_NUMBER}}
        self.comments.append(comment)

    def _page(self, items: list[Object], query: dict[str, str]) -> Answer:
        page = int(query.get("page", 1))
        following = str(page + 1) if len(items) > page * PAGE_SIZE else ""
        link = {"Link": f'<{self.url}?page={following}>; rel="next"'} if following else {}
        return 200, items[(page - 1) * PAGE_SIZE :][:PAGE_SIZE], {"x-next-page": following} if self.is_gitlab else link

    @staticmethod
    def _is_apps(jwt: str, key: Path) -> bool:
        text, signature = jwt.rsplit(".", 1)
        claims = json.loads(base64.urlsafe_b64decode(text.split(".")[1] + "=="))
        expected = run("openssl", "dgst", "-sha256", "-hex", "-sign", key, input=text).stdout.split()[-1]
        is_timely = claims["iat"] <= time.time() < claims["exp"] <= time.time() + 600
        return (
            claims["iss"] in (str(APP_NUMBER), APP_CLIENT_ID)
            and is_timely
            and base64.urlsafe_b64decode(signature + "==").hex() == expected
        )

    def __enter__(self) -> "MockForge":
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
