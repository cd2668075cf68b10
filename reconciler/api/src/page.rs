//! The web page's files. It loads nothing else.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/api.js", SCRIPT, include_str!("../page/api.js")),
    ("/app.js", SCRIPT, include_str!("../page/app.js")),
    ("/dom.js", SCRIPT, include_str!("../page/dom.js")),
    ("/releases.js", SCRIPT, include_str!("../page/releases.js")),
    ("/routes.js", SCRIPT, include_str!("../page/routes.js")),
];

pub(crate) fn router() -> Router {
    let add =
        |router: Router, (path, kind, text)| router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)));
    FILES.into_iter().fold(Router::new(), add)
}
