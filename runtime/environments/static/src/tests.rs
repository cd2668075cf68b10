//! Tests of whole requests, on packages in a temporary directory.

use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use meitner_wire::site::{Manifest, PREFIX_HEADER};
use meitner_wire::wasm::MANIFEST;
use tempfile::TempDir;

use crate::cache::MAX_KEPT_FILE_BYTES;
use crate::host::Host;

const BROWSER: (&str, &str) = ("accept", "text/html,application/xhtml+xml,*/*;q=0.8");

/// A host with one site, whose key and id are `site`.
struct Bench {
    host: Host,
    scratch: TempDir,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Answer {
    fn header(&self, name: &str) -> String {
        Vec::from_iter(self.headers.get_all(name).iter().map(|value| value.to_str().unwrap())).join(", ")
    }

    /// The status, and the body or where it redirects to.
    fn summary(&self) -> String {
        let text =
            if self.status == 301 { self.header("location") } else { String::from_utf8_lossy(&self.body).into() };
        format!("{} {}", self.status, text.trim_end())
    }
}

impl Bench {
    /// A package in which each file holds its own name.
    fn with_files(names: &str) -> Self {
        let scratch = TempDir::new().unwrap();
        let bench = Self { host: Host::new(scratch.path().join("code"), scratch.path().join("files")), scratch };
        names.split(',').for_each(|name| bench.write(name.trim(), name.trim()));
        bench
    }

    fn serving(names: &str) -> Self {
        let bench = Self::with_files(names);
        bench.load("", "").unwrap();
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join("code/site").join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn load(&self, directory: &str, fallback: &str) -> Result<(), String> {
        let manifest = Manifest { key: "site".into(), directory: directory.into(), fallback: fallback.into() };
        let files = self.scratch.path().join("files/site");
        fs::create_dir_all(&files).unwrap();
        fs::write(files.join(MANIFEST), serde_json::to_vec(&manifest).unwrap()).unwrap();
        self.host.load(Some(Path::new("site"))).map_err(|error| error.to_string())
    }

    async fn ask(&self, method: &str, path: &str, headers: &[(&str, &str)]) -> Answer {
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, body) = self.host.call("site", &request.body(()).unwrap().into_parts().0).await.into_parts();
        Answer {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.collect().await.unwrap().to_bytes().into(),
        }
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Answer {
        self.ask("GET", path, headers).await
    }

    async fn expect(&self, headers: &[(&str, &str)], cases: &[(&str, &str)]) {
        for (path, summary) in cases {
            assert_eq!(self.get(path, headers).await.summary(), *summary, "{path} with {headers:?}");
        }
    }
}

#[tokio::test]
async fn a_path_finds_its_file_its_page_or_its_index() {
    let bench =
        Bench::serving("index.html, about.html, about/team.html, blog/index.html, café/a b+c%.txt, café/index.html");
    let cases = [
        ("/", "200 index.html"),
        ("/?a=b", "200 index.html"),
        ("/about", "200 about.html"),
        ("/about/team", "200 about/team.html"),
        ("/about/", "404 not found"),
        ("/about.html/", "404 not found"),
        ("/about.html/more", "404 not found"),
        ("/blog/", "200 blog/index.html"),
        ("/blog?page=2", "301 /blog/?page=2"),
        ("//blog", "301 /blog/"),
        ("/caf%C3%A9/a%20b+c%25.txt", "200 café/a b+c%.txt"),
        ("/caf%c3%a9", "301 /caf%c3%a9/"),
        ("/caf%E9/", "404 not found"),
        (&format!("/{}", "a".repeat(300)), "404 not found"),
    ];
    bench.expect(&[], &cases).await;
    let refused = bench.ask("POST", "/", &[]).await;
    assert_eq!((refused.status, refused.header("allow").as_str()), (405, "GET, HEAD"));
}

#[tokio::test]
async fn under_a_prefix_the_whole_path_is_tried_and_then_its_rest() {
    let bench = Bench::serving("index.html, app.js, guide/index.html, docs/own.html, own.html, 404.html");
    let cases = [
        ("/docs", "301 /docs/"),
        ("/docs/", "200 index.html"),
        ("/d%6Fcs/app.js", "200 app.js"),
        ("/docs/guide", "301 /docs/guide/"),
        ("/docs/own", "200 docs/own.html"),
        ("/docs/docs/own", "200 docs/own.html"),
        ("/docsapp.js", "404 404.html"),
    ];
    for prefix in ["/docs", "/docs/"] {
        bench.expect(&[(PREFIX_HEADER, prefix)], &cases).await;
    }
}

#[tokio::test]
async fn only_a_navigation_gets_the_fallback() {
    let bench = Bench::with_files("index.html, 404.html");
    bench.load(".", "/index.html").unwrap();
    let (app, missing) = ("200 index.html", "404 404.html");
    bench
        .expect(&[BROWSER], &[("/cart/7", app), ("/users/a@b.com", app), ("/a.js", missing), ("/.env", missing)])
        .await;
    bench.expect(&[("accept", "*/*")], &[("/cart/7/", app), ("/a.js", missing), ("/a.zip", missing)]).await;
    bench.expect(&[("accept", "application/json")], &[("/cart/7", missing)]).await;
    bench.expect(&[("accept", "*/*"), ("sec-fetch-dest", "empty")], &[("/cart/7", missing)]).await;
    for path in ["/assets/index-BxK3a_9Z", "/assets/index-BxK3a_9Z.js"] {
        let answer = bench.get(path, &[BROWSER]).await;
        assert_eq!([answer.header("vary"), answer.header("cache-control")], ["Accept, Sec-Fetch-Dest", "no-cache"]);
    }
    bench.expect(&[("if-none-match", "*"), ("range", "bytes=0-1")], &[("/a.js", missing)]).await;
}

#[tokio::test]
async fn no_path_or_link_leaves_the_directory() {
    let bench = Bench::with_files("secret.txt, public-not/a.txt, public/a.txt, public/.env");
    let links = [("up", ".."), ("out.txt", "../secret.txt"), ("a.txt.gz", "../secret.txt"), ("env", ".env")];
    for (name, target) in links.into_iter().chain([("beside", "../public-not"), ("loop", "loop"), ("b.txt", "a.txt")]) {
        symlink(target, bench.path("public").join(name)).unwrap();
    }
    bench.load("./public/", "").unwrap();
    bench
        .expect(&[("accept-encoding", "gzip")], &[("/a.txt", "200 public/a.txt"), ("/b.txt", "200 public/a.txt")])
        .await;
    let absolute = bench.path("secret.txt").to_str().unwrap().to_owned();
    let paths = "/../secret.txt /%2e%2e/secret.txt /..%2fsecret.txt /x%2f..%2f..%2fsecret.txt /..%5csecret.txt
        /%252e%252e/secret.txt /%c0%ae%c0%ae/secret.txt /a.txt%00 /up/secret.txt /out.txt /env /beside/a.txt /loop";
    for path in
        paths.split_whitespace().chain([&*format!("/{absolute}"), &*format!("/{}", absolute.replace('/', "%2F"))])
    {
        bench.expect(&[], &[(path, "404 not found")]).await;
    }
}

#[tokio::test]
async fn a_repositorys_own_files_are_not_served() {
    let private = ".env, .git/config, .meitner/build, a/.npmrc, meitner.yaml, Meitner.YAML, db.sops.yaml, a/b.sops.yaml, \
        specs/a.yaml, overlays/prod/b.yml, .well-known/.secret";
    let public = ".well-known/security.txt, openapi.yaml, specs/index.html, specs/openapi.yaml, api/specs/v1.yaml";
    let bench = Bench::serving(&format!("{private}, {public}"));
    bench.write("specs/a.yaml", "apiVersion: v1\nkind: ConfigMap");
    bench.write("overlays/prod/b.yml", "{kind: Function}");
    for (names, status) in [(private, 404), (public, 200)] {
        for name in names.split(", ") {
            assert_eq!(bench.get(&format!("/{name}"), &[]).await.status, status, "{name}");
        }
    }
    bench.expect(&[], &[("/%2eenv", "404 not found"), ("//specs//a.yaml", "404 not found")]).await;
    bench.write("api/specs/v2.yaml", "kind: Example");
    bench.load("api", "").unwrap();
    bench.expect(&[], &[("/specs/v2.yaml", "200 kind: Example")]).await;
}

#[tokio::test]
async fn the_name_decides_the_type_and_the_caching() {
    let bench = Bench::serving("a.HTML, a.mjs, a.svg, a.wasm, a.woff2, CNAME, assets/index-BxK3a_9Z.css");
    for (path, media_type, caching) in [
        ("/a.HTML", "text/html; charset=utf-8", "no-cache"),
        ("/a.mjs", "text/javascript; charset=utf-8", "no-cache"),
        ("/a.svg", "image/svg+xml", "no-cache"),
        ("/a.wasm", "application/wasm", "no-cache"),
        ("/a.woff2", "font/woff2", "no-cache"),
        ("/CNAME", "application/octet-stream", "no-cache"),
        ("/assets/index-BxK3a_9Z.css", "text/css; charset=utf-8", "public, max-age=31536000, immutable"),
    ] {
        let answer = bench.get(path, &[]).await;
        assert_eq!([answer.header("content-type"), answer.header("cache-control")], [media_type, caching]);
    }
}

#[tokio::test]
async fn an_etag_follows_the_content_alone() {
    let (bench, other) = (Bench::serving("a.txt"), Bench::serving("a.txt"));
    let etag = bench.get("/a.txt", &[]).await.header("etag");
    for condition in [etag.clone(), format!("\"old\", W/{etag}"), "*".into()] {
        let answer = other.get("/a.txt", &[("if-none-match", &condition)]).await;
        assert_eq!((answer.summary(), answer.header("etag")), ("304 ".into(), etag.clone()));
    }
    assert_eq!(other.get("/a.txt", &[("if-match", &etag)]).await.status, 200);
    other.write("a.txt", "A.txt");
    other.load("", "").unwrap();
    other.expect(&[("if-none-match", &etag)], &[("/a.txt", "200 A.txt")]).await;
    assert_eq!(other.get("/a.txt", &[("if-match", &etag)]).await.status, 412);
}

#[tokio::test]
async fn a_range_is_served_from_memory_and_from_the_disk() {
    for length in [1000, 2 * MAX_KEPT_FILE_BYTES as usize] {
        let bench = Bench::serving("empty");
        let content = Vec::from_iter((0..length).map(|index| (index % 251) as u8));
        bench.write("a.txt", &content);
        let ranges =
            [("0-0", 0..1), ("5-", 5..length), ("-7", length - 7..length), ("9-18446744073709551615", 9..length)];
        for (range, part) in ranges {
            let answer =
                bench.get("/a.txt", &[("range", &format!("bytes={range}")), ("accept-encoding", "gzip")]).await;
            assert_eq!(answer.header("content-range"), format!("bytes {}-{}/{length}", part.start, part.end - 1));
            assert_eq!((answer.status, answer.header("content-length")), (206, part.len().to_string()));
            assert!(answer.body == content[part]);
        }
        for range in ["bytes=0-1,5-6", "bytes=5-2", "bytes=-", "bytes=x", "lines=1-2", "bytes=-9999999"] {
            let answer = bench.get("/a.txt", &[("range", range)]).await;
            assert!(answer.status == 200 && answer.body == content, "{range}");
        }
        for range in [format!("bytes={length}-"), "bytes=-0".into()] {
            let answer = bench.get("/a.txt", &[("range", &range)]).await;
            assert_eq!((answer.status, answer.header("content-range")), (416, format!("bytes */{length}")));
        }
        let head = bench.ask("HEAD", "/a.txt", &[]).await;
        assert_eq!((head.header("content-length"), head.body.len()), (length.to_string(), 0));
        let etag = head.header("etag");
        for (condition, status) in [(&*etag, 206), ("\"old\"", 200), ("Sat, 01 Jan 2000 00:00:00 GMT", 200), ("x", 200)]
        {
            assert_eq!(bench.get("/a.txt", &[("range", "bytes=1-2"), ("if-range", condition)]).await.status, status);
        }
    }
}

#[tokio::test]
async fn text_is_compressed_for_those_who_ask() {
    let bench = Bench::serving("small.js");
    let text = "let a = 1;\n".repeat(50_000);
    bench.write("a.js", &text);
    bench.write("a.png", &text);
    let gzip = ("accept-encoding", "deflate, GZIP;q=0.5, br");
    let (plain, packed) = (bench.get("/a.js", &[]).await, bench.get("/a.js", &[gzip]).await);
    let mut unpacked = String::new();
    flate2::read::GzDecoder::new(&packed.body[..]).read_to_string(&mut unpacked).unwrap();
    assert!(unpacked == text && plain.body == text.as_bytes());
    assert_eq!(
        [packed.header("content-encoding"), packed.header("content-length")],
        ["gzip", &packed.body.len().to_string()]
    );
    assert_ne!(plain.header("etag"), packed.header("etag"));
    let unchanged = bench.get("/a.js", &[gzip, ("if-none-match", &packed.header("etag"))]).await;
    assert_eq!(unchanged.status, 304);
    assert_eq!([plain, packed, unchanged].map(|answer| answer.header("vary")), ["Accept-Encoding"; 3]);
    assert_eq!(bench.get("/a.js", &[("accept-encoding", "*, gzip;q=0")]).await.header("content-encoding"), "");
    for path in ["/small.js", "/a.png"] {
        let answer = bench.get(path, &[gzip]).await;
        assert_eq!([answer.header("content-encoding"), answer.header("vary")], ["", ""]);
    }
}

#[tokio::test]
async fn a_precompressed_file_is_preferred() {
    let bench = Bench::serving("a.js, a.js.br, a.js.gz");
    for (accepted, coding, file) in [
        ("gzip, br", "br", "a.js.br"),
        ("*", "br", "a.js.br"),
        ("gzip, br;q=0.9", "gzip", "a.js.gz"),
        ("zstd", "", "a.js"),
    ] {
        let answer = bench.get("/a.js", &[("accept-encoding", accepted)]).await;
        assert_eq!([answer.header("content-encoding"), answer.summary()], [coding, &format!("200 {file}")]);
        assert_eq!(
            [answer.header("content-type"), answer.header("vary")],
            ["text/javascript; charset=utf-8", "Accept-Encoding"]
        );
    }
    assert_eq!(bench.get("/a.js.gz", &[("accept-encoding", "gzip")]).await.header("content-encoding"), "");
}

#[test]
fn a_load_that_fails_names_what_there_is() {
    let bench = Bench::with_files("README.md, build/web/app.html, src/a.js, .meitner/build");
    for (directory, fallback, error) in [
        ("dist", "", "the package has no directory dist; it has build/, src/, README.md"),
        ("build/www/en", "", "the package has no directory build/www/en; build has web/"),
        ("README.md", "", "the package has no directory README.md; it has build/, src/, README.md"),
        ("../..", "", "the package has no directory ../..; it has build/, src/, README.md"),
        ("build/web", "index.html", "the site has no file index.html for static.fallback; it has app.html"),
    ] {
        assert_eq!(bench.load(directory, fallback).unwrap_err(), error);
    }
}

#[tokio::test]
async fn a_site_is_unloaded_with_its_manifest() {
    let bench = Bench::serving("index.html");
    bench.host.unload_removed();
    assert_eq!(bench.get("/", &[]).await.status, 200);
    fs::remove_dir_all(bench.scratch.path().join("files/site")).unwrap();
    bench.host.unload_removed();
    assert_eq!(bench.get("/", &[]).await.status, 503);
}

#[tokio::test]
async fn the_cache_keeps_to_its_size() {
    let bench = Bench::with_files("a");
    bench.write("a", vec![0; MAX_KEPT_FILE_BYTES as usize]);
    let cache = crate::cache::Cache::new();
    for number in 0..300 {
        let file =
            crate::site::Stored { path: bench.path("a"), length: MAX_KEPT_FILE_BYTES, digest: number.to_string() };
        cache.content(&file).await.unwrap();
    }
    let (weight, limit) = cache.contents_weight();
    assert!(300 * MAX_KEPT_FILE_BYTES > limit && (limit / 2..=limit).contains(&weight));
}
