"""New apps from the frameworks' own generators, pushed with no YAML, in production and in a preview."""

import sys
from pathlib import Path

import pytest

from harness import run, starters

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("starters"), pytest.mark.timeout(1200)]

# Installing and building a framework takes minutes on a small machine.
BUILD_TIME = 600
FASTAPI = "from fastapi import FastAPI\n\napp = FastAPI()\napp.get('/')(lambda: 'From uv')\n"


@pytest.fixture(scope="module")
def registries(tmp_path_factory):
    with starters.registries(tmp_path_factory.mktemp("registries")) as served:
        yield served


@pytest.fixture
def project(project, registries):
    project.spec["hosts"] = [project.host]
    project.spec["builds"] = {"env": registries.build_variables()}
    project.spec["previews"] = {"enabled": True, "branches": "idea"}
    return project


def edited(project, file, old, new):
    text = (project.repo.path / file).read_text()
    assert old in text
    return {file: text.replace(old, new)}


def serves_and_previews(project, path, file, text):
    """Deploys the working tree, whose `file` has the `text` of that path, and previews a change of that text."""
    project.wait_live(project.push(), BUILD_TIME)
    assert text in project.router.text(path)

    commit = project.push_branch("idea", edited(project, file, text, "A new idea"))
    assert "A new idea" in project.preview("br-idea", commit).text(path)
    assert text in project.router.text(path)


@pytest.mark.parametrize(
    ("app", "path", "file", "text"),
    [
        pytest.param("express", "/", "views/index.pug", "Welcome to", id="express-npm"),
        pytest.param("fastify", "/example", "routes/example/index.js", "this is an example", id="fastify-npm"),
        pytest.param("nest", "/", "src/app.service.ts", "Hello World!", id="nest-yarn"),
        pytest.param("next", "/", "app/page.tsx", "Hello world!", id="next-pnpm"),
        pytest.param("vite", "/", "index.html", "<title>vite", id="vite-berry"),
    ],
)
def test_a_node_app_runs_as_it_was_generated(project, registries, app, path, file, text):
    registries.copy_app(app, project.repo.path)
    serves_and_previews(project, path, file, text)


def test_a_django_project_needs_only_its_hosts(project, registries):
    registries.copy_app("django", project.repo.path)
    project.repo.write(edited(project, "shop/settings.py", "ALLOWED_HOSTS = []", "ALLOWED_HOSTS = ['*']"))
    titled = "admin.site.site_title = 'Shop'\nurlpatterns ="
    project.repo.write(edited(project, "shop/urls.py", "urlpatterns =", titled))
    serves_and_previews(project, "/admin/login/", "shop/urls.py", "Shop")
    assert project.router.get("/static/admin/css/base.css").headers.get_content_type() == "text/css"


def test_a_uv_project_is_installed_from_its_lock_file(project, registries):
    registries.copy_app("uv", project.repo.path)
    project.repo.write({"src/shop/main.py": FASTAPI})
    uv = Path(sys.executable).parent / "uv"
    run(uv, "add", "--no-sync", "fastapi", cwd=project.repo.path, env={"UV_DEFAULT_INDEX": registries.python})
    serves_and_previews(project, "/", "src/shop/main.py", "From uv")
