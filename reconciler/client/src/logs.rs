//! Reading the output of a function's pods or of a build, and searching kept logs.

use std::collections::{BTreeMap, VecDeque};

use http::{Method, Response};
use http_body_util::BodyExt;
use kube::api::ListParams;
use kube::client::Body;
use kube::{Api, Client, ResourceExt};
use meitner_api::types::logs::{LogEntry, LogQuery};
use meitner_api::types::{Line, PREVIEW_HEADER, Page};
use meitner_crds::{Function, Package, Preview, Release};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::controller::{accept, read_json};
use crate::{Controller, Error, dev, previews, repositories};

/// The most lines that the API gives in one call.
const PAGE: u32 = 1000;

/// Which log to read, and how much of it.
pub struct LogRequest<'a> {
    /// The name of a Function. For a build, that of a Package will do too.
    pub name: &'a str,
    /// The preview whose function is meant, if production's is not.
    pub preview: Option<&'a Preview>,
    /// Whether to go on as lines are written.
    pub follow: bool,
    /// How many of each pod's last lines to begin with.
    pub tail: u32,
}

/// The lines of a log, as they arrive.
pub struct LogStream<T = Line> {
    body: Body,
    /// The start of a line whose end has not arrived.
    partial: Vec<u8>,
    ready: VecDeque<T>,
}

/// The kept logs of one namespace.
pub enum KeptLogs {
    /// Those of a cluster.
    Cluster(Box<Controller>),
    /// Those of a `meitner dev`.
    Dev {
        /// The port of its page.
        port: u16,
        /// The namespace of its Repository.
        namespace: String,
    },
}

impl KeptLogs {
    /// The logs of the `meitner dev` that has its page on this port.
    pub async fn dev(port: u16) -> Result<Self, Error> {
        Ok(Self::Dev { port, namespace: dev::repository(port).await?.namespace().unwrap_or_default() })
    }

    /// The name of a Preview that goes by any name that [`previews::find`] takes.
    pub async fn preview_name(&self, repository: Option<&str>, name: &str) -> Result<String, Error> {
        let mut all: Vec<Preview> = read_json(self.get("previews").await?).await?;
        all.retain(|preview| repository.is_none_or(|repository| preview.spec.repository == repository));
        Ok(previews::choose(all, name)?.name_any())
    }

    /// The newest `most` lines that match, oldest first, and whether there may be more.
    pub async fn search(&self, query: &LogQuery, most: u32) -> Result<(Vec<LogEntry>, bool), Error> {
        let (mut query, mut found) = (query.clone(), Vec::<LogEntry>::new());
        while found.len() < most as usize {
            query.limit = Some((most - found.len() as u32).min(PAGE));
            let page: Page<LogEntry> = read_json(self.get(&path_of(&query)?).await?).await?;
            found.extend(page.items);
            query.cursor = page.cursor;
            if query.cursor.is_none() {
                break;
            }
        }
        found.reverse();
        Ok((found, query.cursor.is_some()))
    }

    /// Streams the lines that match as they come, after at most `earlier` that are there already.
    pub async fn follow(&self, query: &LogQuery, earlier: u32) -> Result<LogStream<LogEntry>, Error> {
        let query = LogQuery { follow: true, limit: Some(earlier.min(PAGE)), ..query.clone() };
        Ok(LogStream::new(accept(self.get(&path_of(&query)?).await?).await?))
    }

    async fn get(&self, path: &str) -> Result<Response<Body>, Error> {
        match self {
            Self::Cluster(controller) => controller.send(Method::GET, path, Vec::new()).await,
            Self::Dev { port, namespace } => {
                dev::send(*port, Method::GET, &format!("namespaces/{namespace}/{path}"), Vec::new()).await
            }
        }
    }
}

/// The path of a search, below that of its namespace.
fn path_of(query: &LogQuery) -> Result<String, Error> {
    let mut pairs = Vec::new();
    for (name, value) in serde_json::to_value(query)?.as_object().into_iter().flatten() {
        match value {
            Value::Null => {}
            Value::String(text) => pairs.push(format!("{name}={}", utf8_percent_encode(text, NON_ALPHANUMERIC))),
            other => pairs.push(format!("{name}={other}")),
        }
    }
    Ok(format!("logs?{}", pairs.join("&")))
}

impl LogRequest<'_> {
    /// Reads the output of the function's pods.
    pub async fn function_log(&self, controller: &Controller) -> Result<LogStream, Error> {
        let mut path = format!("functions/{}/log?follow={}&tail={}", self.name, self.follow, self.tail);
        if let Some(preview) = self.preview {
            path += &format!("&preview={}", preview.name_any());
        }
        let response = controller.send(Method::GET, &path, Vec::new()).await?;
        let is_of_preview = response.headers().contains_key(PREVIEW_HEADER);
        let body = accept(response).await?;
        if self.preview.is_some() && !is_of_preview {
            return Err(Error::Invalid("the cluster's Meitner is too old to read a preview's logs; upgrade it".into()));
        }
        Ok(LogStream::new(body))
    }

    /// Reads the log of the function's newest build, also of one that has failed or is still running.
    pub async fn build_log(&self, controller: &Controller) -> Result<LogStream, Error> {
        let package = self.package(&controller.client).await?;
        let path = format!("packages/{package}/log?follow={}&tail={}", self.follow, self.tail);
        Ok(LogStream::new(accept(controller.send(Method::GET, &path, Vec::new()).await?).await?))
    }

    /// Fails if there is no such function. An empty log does not tell a quiet function from a mistyped name.
    pub async fn check_function_exists(&self, client: &Client) -> Result<(), Error> {
        let exists = match self.preview {
            Some(_) => self.newest_function(client).await?.is_some(),
            None => Api::<Function>::default_namespaced(client.clone()).get_opt(self.name).await?.is_some(),
        };
        if exists { Ok(()) } else { Err(self.not_found("Function")) }
    }

    async fn package(&self, client: &Client) -> Result<String, Error> {
        if Api::<Package>::default_namespaced(client.clone()).get_metadata_opt(self.name).await?.is_some() {
            return Ok(self.name.to_owned());
        }
        let function = self.newest_function(client).await?.ok_or_else(|| self.not_found("Function or Package"))?;
        Ok(function.spec.package.packageref.name)
    }

    /// The function as the newest commit has it. The plain Function names only what is live, so it is the last resort.
    async fn newest_function(&self, client: &Client) -> Result<Option<Function>, Error> {
        let releases = repositories::list_releases(client, &ListParams::default()).await?;
        for release in newest_releases(&releases, self.preview) {
            if let Some(function) = repositories::bundle(client, release).await?.function(self.name) {
                return Ok(Some(function.clone()));
            }
        }
        if self.preview.is_some() {
            return Ok(None);
        }
        Ok(Api::<Function>::default_namespaced(client.clone()).get_opt(self.name).await?)
    }

    fn not_found(&self, kinds: &str) -> Error {
        let place = self.preview.map(|preview| format!(" in Preview {}", preview.name_any())).unwrap_or_default();
        Error::NotFound(format!("there is no {kinds} {}{place}", self.name))
    }
}

/// The newest Release whose specs could be read: the preview's, or else that of each Repository's production.
///
/// `releases` come oldest first.
fn newest_releases<'a>(releases: &'a [Release], preview: Option<&Preview>) -> Vec<&'a Release> {
    let wanted = preview.map(previews::track_id);
    let mut newest = BTreeMap::new();
    for release in releases.iter().filter(|release| release.spec.contents.is_some()) {
        let track = release.track();
        let is_wanted = match &wanted {
            Some(wanted) => track == *wanted,
            None => track.preview.is_none(),
        };
        if is_wanted {
            newest.insert(track, release);
        }
    }
    newest.into_values().collect()
}

impl<T: DeserializeOwned> LogStream<T> {
    fn new(body: Body) -> Self {
        Self { body, partial: Vec::new(), ready: VecDeque::new() }
    }

    /// Waits for the next line. There is none after the last.
    pub async fn next_line(&mut self) -> Result<Option<T>, Error> {
        while self.ready.is_empty() {
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            let frame = frame.map_err(Error::during("read the rest of the log"))?;
            self.push(&frame.into_data().unwrap_or_default())?;
        }
        Ok(self.ready.pop_front())
    }

    fn push(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.partial.extend(chunk);
        let whole = self.partial.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        for line in serde_json::Deserializer::from_slice(&self.partial[..whole]).into_iter() {
            self.ready.push_back(line?);
        }
        self.partial.drain(..whole);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use meitner_crds::Phase;

    use super::*;
    use crate::testing::{preview, release};

    #[test]
    fn a_line_may_be_split_between_chunks_and_empty_ones_are_skipped() {
        let mut stream = LogStream::<Line>::new(Body::empty());
        for chunk in ["{\"text\": \"one\"}\n\n{\"te", "xt\": \"two\"}", "\n"] {
            stream.push(chunk.as_bytes()).unwrap();
        }
        assert_eq!(Vec::from_iter(stream.ready.iter().map(|line| &line.text)), ["one", "two"]);
    }

    #[test]
    fn a_previews_builds_and_productions_are_kept_apart() {
        let mut releases = [("shop", 1), ("shop.pr-1", 1), ("blog", 1), ("shop", 2), ("shop.pr-2", 7), ("shop", 3)]
            .map(|(track, sequence)| release(track, sequence, "", Phase::Failed));
        // The last one's specs could not be read.
        for release in &mut releases[..5] {
            release.spec.contents = Some(Default::default());
        }
        let names = |preview| Vec::from_iter(newest_releases(&releases, preview).iter().map(|it| it.name_any()));
        let track = preview("pr-1", "", None);
        assert_eq!(names(None), ["blog-1", "shop-2"]);
        assert_eq!(names(Some(track.preview().unwrap())), ["shop.pr-1-1"]);
    }
}
