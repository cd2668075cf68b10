//! A file's content type. No I/O.

use http::HeaderValue;

use crate::path::extension;

/// What a file's name says of its content.
pub(crate) struct MediaType {
    pub header: HeaderValue,
    pub is_compressible: bool,
}

impl MediaType {
    pub fn of(name: &str) -> Self {
        let essence = match extension(name).as_deref() {
            // `mime_guess` lacks these, or has older names for them.
            Some("mjs" | "cjs") => "text/javascript",
            Some("map") => "application/json",
            Some("xml") => "application/xml",
            Some("woff") => "font/woff",
            Some("otf") => "font/otf",
            Some("ts") => "video/mp2t",
            Some(other) => mime_guess::from_ext(other).first_raw().unwrap_or(UNKNOWN),
            None if name.ends_with("apple-app-site-association") => "application/json",
            None => UNKNOWN,
        };
        let is_text = essence.starts_with("text/");
        let with_charset = if is_text { HeaderValue::try_from(format!("{essence}; charset=utf-8")).ok() } else { None };
        let is_compressible = is_text
            || ["/json", "+json", "/xml", "+xml"].iter().any(|end| essence.ends_with(end))
            || ["application/wasm", "font/ttf", "font/otf", "image/x-icon", "image/bmp"].contains(&essence);
        Self { header: with_charset.unwrap_or(HeaderValue::from_static(essence)), is_compressible }
    }
}

const UNKNOWN: &str = "application/octet-stream";
