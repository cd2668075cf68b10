//! The web page's files. It loads nothing else.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// The path, the content type and the text of each file.
const FILES: [(&str, &str, &str); 9] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("../page/style.css")),
    ("/api.js", SCRIPT, include_str!("../page/api.js")),
    ("/app.js", SCRIPT, include_str!("../page/app.js")),
    ("/dom.js", SCRIPT, include_str!("../page/dom.js")),
    ("/previews.js", SCRIPT, include_str!("../page/previews.js")),
    ("/releases.js", SCRIPT, include_str!("../page/releases.js")),
    ("/routes.js", SCRIPT, include_str!("../page/routes.js")),
    ("/status.js", SCRIPT, include_str!("../page/status.js")),
];

pub(crate) fn router() -> Router {
    let mut router = Router::new();
    for (path, content_type, text) in FILES {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], text)));
    }
    router
}
