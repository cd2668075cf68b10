//! What holds in every language.

use super::*;
use crate::{Entry, Files, ReadError, Runtime};

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let projects: [&Tree; 3] = [
        &[
            ("requirements.txt", "-r base.txt\n"),
            ("base.txt", "flask\n"),
            ("app.py", "app = Flask(__name__)\n"),
            (".python-version", "3.13\n"),
        ],
        &[
            ("package.json", "{\n\"dependencies\": {\"a\": \"1\"}}\n"),
            ("yarn.lock", "__metadata:\n  version: 8\n"),
            ("Procfile", "web: node a.js\n"),
        ],
        &[("go.mod", "module shop\ngo 1.22\n"), ("main.go", "package main\nfunc main() {}\n")],
    ];
    let encodings: [fn(String) -> Vec<u8>; 3] = [
        String::into_bytes,
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for (files, encode) in projects.iter().flat_map(|files| encodings.map(|encode| (files, encode))) {
        let saved = |text: &str| encode(format!("\u{feff}{}", text.replace('\n', "\r\n")));
        let saved: BTreeMap<_, _> = files.iter().map(|(path, text)| ((*path).to_owned(), saved(text))).collect();
        assert_eq!(detect(&saved, &Request::default()).unwrap(), recipe(files));
    }
}

#[test]
fn a_procfile_counts_in_any_language_and_its_other_lines_are_named() {
    let found = recipe(&[("Procfile", "# processes\nweb: ./serve --port $PORT\nrelease: ./migrate\n"), ("serve", "")]);
    assert_eq!((found.runtime, command(&found)), (Some(Runtime::Binary), "exec ./serve --port $PORT"));
    assert_eq!(found.warnings, ["Procfile: only `web` is run, and `release` is not"]);

    let mixed = [("Procfile", "web: node a.js"), ("package.json", "{}"), ("requirements.txt", "")];
    assert_eq!(recipe(&mixed).runtime, Some(Runtime::Node));
    assert_eq!(command(&try_with(&mixed, &written("", Written::Run, "node b.js")).unwrap()), "exec node b.js");
}

#[test]
fn the_language_that_has_a_server_wins() {
    let node = ("package.json", r#"{"scripts": {"start": "node a.js"}}"#);
    assert_eq!(recipe(&[node, ("requirements.txt", "mkdocs")]).runtime, Some(Runtime::Node));
    assert_eq!(recipe(&[node, ("requirements.txt", ""), ("app.py", "app = Flask()")]).runtime, Some(Runtime::Python));
}

#[test]
fn a_handler_has_the_runtime_of_its_file() {
    for (file, handler, runtime) in [
        ("jobs/report.py", "report.main", Runtime::Python),
        ("jobs/daily/report.py", "daily.report.main", Runtime::Python),
        ("jobs/report.mjs", "report", Runtime::Node),
        ("jobs/report.js", "report.js", Runtime::Node),
        ("jobs/report.sh", "report.sh", Runtime::Binary),
    ] {
        let found = try_with(&[(file, "")], &written("jobs", Written::Handler, handler)).unwrap();
        assert_eq!((found.runtime, found.serve), (Some(runtime), Serve::Handler(handler.to_owned())));
        assert_eq!((found.root.as_str(), found.build, found.dependencies), ("jobs", None, None));
    }
    let error = try_with(&[("jobs/a.py", "")], &written("jobs", Written::Handler, "b.main")).unwrap_err();
    assert_eq!(error.to_string(), "jobs/ has no file for the handler b.main");
}

#[test]
fn what_is_included_keeps_its_path() {
    let request =
        Request { include: vec!["lib".into(), "jobs/data".into()], ..written("jobs", Written::Handler, "a.main") };
    let found = try_with(&[("jobs/a.py", ""), ("lib/b.py", "")], &request).unwrap();
    assert_eq!((found.root.as_str(), found.sources), ("", vec!["jobs".to_owned(), "lib".to_owned()]));
    assert_eq!(found.serve, Serve::Handler("jobs/a.main".to_owned()));
}

#[test]
fn errors_say_what_to_write() {
    assert_has(&error(&[("README.md", "")]), "no app was found in the repository's root");
    assert_has(&error(&[("apps/api/go.mod", "")]), "path: apps/api");
    assert_has(
        &error(&[("Gemfile", ""), ("public/index.html", "")]),
        "Gemfile belongs to a language that has no runtime",
    );
    assert_has(
        &error(&[("package.json", r#"{"dependencies": {"a": "file:../a"}}"#), ("server.js", "s.listen(1)")]),
        "outside the repository",
    );
}

#[test]
fn a_malformed_manifest_has_its_line() {
    for (file, text) in [("package.json", "{\n\n,}"), ("pyproject.toml", "[project]\n\nname = \n")] {
        let error = try_with(&[(file, text)], &Request::default()).unwrap_err();
        assert!(matches!(&error, Error::Malformed { path, line: Some(3), .. } if path == file), "{error:?}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_not_taken_for_a_missing_one() {
    struct Broken;
    impl Files for Broken {
        fn read(&self, _: &str) -> Result<Option<Vec<u8>>, ReadError> {
            Err(ReadError("the disk failed".to_owned()))
        }
        fn list(&self, _: &str) -> Result<Vec<Entry>, ReadError> {
            Ok(vec![Entry { name: "index.html".to_owned(), is_directory: false }])
        }
    }
    assert_eq!(detect(&Broken, &Request::default()).unwrap_err().to_string(), "the disk failed");
}
