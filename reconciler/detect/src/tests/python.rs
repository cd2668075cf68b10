//! Python apps.

use super::*;

const REQUIREMENTS: (&str, &str) = ("requirements.txt", "flask\n");
const APP: (&str, &str) = ("app.py", "app = Flask(__name__)\n");

#[test]
fn the_application_is_found_in_the_usual_layouts() {
    let factory = "def create_app():\n    app = Flask(__name__)\n";
    let layouts: [(&Tree, &str, &str); 9] = [
        (&[APP], "gunicorn", " app:app"),
        (&[("hello.py", "site = flask.Flask('x')")], "gunicorn", " hello:site"),
        (&[("main.py", "v1 = FastAPI()\napp: FastAPI = FastAPI(\n)")], "uvicorn", " main:app"),
        (&[("app/__init__.py", ""), ("app/main.py", "app = FastAPI()")], "uvicorn", " app.main:app"),
        (&[("app/main.py", "from .db import x\napp = FastAPI()")], "uvicorn", " app.main:app"),
        (&[("src/shop/main.py", "from .db import x\napp = FastAPI()")], "uvicorn", " shop.main:app"),
        (&[("flaskr/__init__.py", factory)], "gunicorn", " 'flaskr:create_app()'"),
        (&[("shop/__init__.py", factory), ("wsgi.py", "app = create_app()")], "gunicorn", " wsgi:app"),
        (&[("asgi.py", "async def app(scope, receive, send): ...")], "uvicorn", " asgi:app"),
    ];
    for (files, server, target) in layouts {
        let found = recipe(&[files, &[REQUIREMENTS]].concat());
        assert!(command(&found).starts_with(&format!("exec python3 -m {server} ")), "{found:?}");
        assert!(command(&found).ends_with(target), "{}", command(&found));
        assert_has(install(&found), &format!("add_server {server}"));
    }
    assert_has(&error(&[REQUIREMENTS, ("main.py", "print(1)"), ("index.html", "")]), "`run: uvicorn");
    assert_has(&error(&[APP]), "with the line `flask`");
}

#[test]
fn django_gets_its_static_files_and_a_word_on_its_hosts() {
    let manage = ("site/manage.py", "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings')");
    let django = |more: &str| {
        let settings = format!("INSTALLED_APPS = ['django.contrib.staticfiles']\n{more}");
        recipe(&[REQUIREMENTS, manage, ("site/shop/settings.py", &settings)])
    };
    let fresh = django("ALLOWED_HOSTS = []");
    assert_has(command(&fresh), "MEITNER_WSGI_APPLICATION=shop.wsgi.application exec");
    assert_has(&fresh.warnings[0], "ALLOWED_HOSTS is empty in shop.settings");
    assert_eq!(fresh.build, None);

    let ready = django("STATIC_ROOT = 'x'\nMIDDLEWARE = ['whitenoise.middleware.WhiteNoiseMiddleware']");
    assert_has(build(&ready), "step site 'python3 manage.py collectstatic --noinput'");
    assert!(command(&ready).ends_with(" shop.wsgi:application") && ready.warnings.is_empty());
    assert!(command(&django("ASGI_APPLICATION = \"shop.asgi.application\"")).ends_with(" shop.asgi:application"));
}

#[test]
fn requirements_bring_the_files_that_they_name() {
    let requirements = (
        "api/requirements.txt",
        "-r ../base.txt # shared\n--index-url https://example.com/simple\na @ git+https://example.com/a\n",
    );
    let files = [
        requirements,
        ("base.txt", "--constraint=pins.txt\n-r api/requirements.txt"),
        ("pins.txt", ""),
        ("api/app.py", APP.1),
    ];
    let found = try_with(&files, &at("api")).unwrap();
    assert_eq!(found.dependencies.unwrap().files, ["api/requirements.txt", "base.txt", "pins.txt"]);

    let files = [("api/requirements.txt", "-e ../lib[fast]\n"), ("lib/setup.py", ""), ("api/app.py", APP.1)];
    let found = try_with(&files, &at("api")).unwrap();
    assert_has(build(&found), "'../lib[fast]' >requirements.txt");
    assert_eq!((found.dependencies, found.sources), (None, vec!["api".to_owned(), "lib".to_owned()]));
}

#[test]
fn a_project_is_installed_by_uv_or_by_pip() {
    let pyproject =
        ("pyproject.toml", "[project]\nrequires-python = '>=3.12'\ndependencies = ['flask>=3']\nscripts.shop = 'a:b'");
    assert_has(install(&recipe(&[APP, pyproject])), "\"$packages\" -- 'flask>=3'");

    let locked = recipe(&[APP, pyproject, ("uv.lock", ""), REQUIREMENTS]);
    assert_has(install(&locked), "check_python error pyproject.toml '>=3.12'");
    assert_has(install(&locked), "uv_install --no-install-project");

    let own_command = recipe(&[pyproject, ("uv.lock", ""), ("Procfile", "web: uv run shop")]);
    assert_has(build(&own_command), "uv_install\n");
    assert_eq!(command(&own_command), "exec shop");
    assert_has(&error(&[APP, ("Pipfile", "")]), "pipenv requirements");
}
