"""Fixtures for every suite. Those named module_* are shared by the tests of one file."""

import shutil
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

from harness import PLATFORM, Dev, Endpoint, Gitea, GitRepo, Kubectl, Project, diagnostics
from harness.wait import DEADLINE

open_namespaces = []


@pytest.fixture
def repo(tmp_path):
    """A working tree (`repo.path`) that pushes to a local bare repository (`repo.url`)."""
    return GitRepo(tmp_path / "repo")


@pytest.fixture
def dev(tmp_path):
    """`dev(source, *arguments)` starts `meitner dev`. The runs of one test share a state directory."""
    with ExitStack() as running:

        def start(source, *arguments, state=tmp_path / "state", **options):
            return running.enter_context(Dev(source, state, *arguments, **options))

        yield start


@pytest.fixture(scope="session")
def platform():
    """kubectl in Meitner's own namespace."""
    return Kubectl(PLATFORM)


@pytest.fixture(scope="module")
def router(platform):
    """The routers' Service."""
    return platform.service("router")


@pytest.fixture
def routers(platform):
    """The public port of each router that is ready now."""
    return [platform.pod(pod, 8888) for pod in platform.ready_pods("svc=router")]


@pytest.fixture(scope="session")
def gitea():
    return Gitea()


@contextmanager
def fresh_namespace():
    kube = Kubectl.create_namespace()
    open_namespaces.append(kube.namespace)
    try:
        yield kube
    finally:
        open_namespaces.remove(kube.namespace)
        kube.delete_namespace()


@pytest.fixture
def kube():
    """kubectl in a fresh namespace."""
    with fresh_namespace() as kube:
        yield kube


@pytest.fixture
def site(kube, router):
    """The routers' Service, called with a host that only the `kube` namespace's routes claim."""
    return Endpoint(router.url, f"{kube.namespace}.test")


@pytest.fixture(scope="module")
def module_kube():
    with fresh_namespace() as kube:
        yield kube


@pytest.fixture
def project(gitea, tmp_path):
    with fresh_namespace() as kube:
        yield Project(kube, gitea, tmp_path / "project")


@pytest.fixture(scope="module")
def module_project(gitea, tmp_path_factory):
    with fresh_namespace() as kube:
        yield Project(kube, gitea, tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def new_module_project(gitea, tmp_path_factory):
    """Each call makes another project, which lasts as long as `module_project` does."""
    with ExitStack() as namespaces:
        yield lambda: Project(namespaces.enter_context(fresh_namespace()), gitea, tmp_path_factory.mktemp("project"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed and open_namespaces:
        try:
            report.sections.extend(diagnostics.describe(open_namespaces))
        except Exception as error:
            report.sections.append(("diagnostics failed", str(error)))
    return report


@pytest.fixture
def page():
    """A tab of a real browser. A script's error, a breach of the CSP, or a request to another origin fails the test."""
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        tab, errors, origins = browser.new_page(viewport={"width": 1280, "height": 760}), [], set()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        tab.on("request", lambda request: origins.add(urlsplit(request.url).netloc))
        tab.set_default_timeout(DEADLINE * 1000)
        yield tab
        browser.close()
    assert (errors, len(origins)) == ([], 1)
