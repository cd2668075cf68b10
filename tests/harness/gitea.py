"""A real Gitea, as its administrator."""

import base64
import os
import secrets
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

from harness.http import request


@dataclass
class GiteaRepo:
    owner: str
    name: str
    url: str
    token: str
    webhook_secret: str

    @property
    def push_url(self) -> str:
        return self.url.replace("://", f"://{self.owner}:{self.token}@", 1)


class Gitea:
    def __init__(self) -> None:
        given = urlsplit(os.environ.get("MEITNER_TEST_GITEA", ""))
        if not given.username or not given.password:
            raise RuntimeError("set MEITNER_TEST_GITEA to http://USER:PASSWORD@HOST:PORT, or use `tests/cluster run`")
        self.url = f"{given.scheme}://{given.netloc.rpartition('@')[2]}"
        self.user, self.password = unquote(given.username), unquote(given.password)
        basic = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        self._authorization = {"Authorization": f"Basic {basic}"}

    def api(self, method: str, path: str, json: object = None) -> Any:
        response = request(method, f"{self.url}/api/v1{path}", json=json, headers=self._authorization)
        assert response.status < 300, f"Gitea: {method} {path}: {response}"
        return response.json() if response.body else None

    def create_repo(self, name: str, private: bool = False) -> GiteaRepo:
        self.api("POST", "/user/repos", {"name": name, "private": private, "default_branch": "main"})
        scopes = ["write:repository", "write:issue", "read:user"]
        token = self.api("POST", f"/users/{self.user}/tokens", {"name": name, "scopes": scopes})["sha1"]
        return GiteaRepo(self.user, name, f"{self.url}/{self.user}/{name}.git", token, secrets.token_hex(16))

    def add_webhook(self, repo: GiteaRepo, url: str) -> None:
        config = {"url": url, "content_type": "json", "secret": repo.webhook_secret}
        hook = {"type": "gitea", "active": True, "events": ["push", "pull_request"], "config": config}
        self.api("POST", f"/repos/{repo.owner}/{repo.name}/hooks", hook)
