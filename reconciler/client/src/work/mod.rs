//! Jobs, state and runs, through the API of a cluster or of `meitner dev`.

mod jobs;
mod runs;
mod state;

use http::{Method, Response};
use kube::ResourceExt;
use kube::client::Body;
use meitner_api::types::Page;
use meitner_crds::Preview;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::controller::read_json;
use crate::{Controller, Error, dev, previews};

/// The most items that the API takes or gives in one call.
const PAGE: usize = 1000;

/// The parameters of a query. Those with no value are left out.
type Query<'a> = [(&'a str, Option<&'a str>)];

enum Server {
    Cluster(Box<Controller>),
    Dev { port: u16, namespace: String },
}

/// A client for the jobs, state and runs of a namespace, of one Repository, or of one preview.
pub struct WorkClient {
    server: Server,
    repository: Option<String>,
    preview: Option<String>,
}

impl WorkClient {
    /// A client for one Repository. With none, it reaches the plain objects, and the production of each Repository.
    pub fn cluster(controller: Controller, repository: Option<String>) -> Self {
        Self { server: Server::Cluster(Box::new(controller)), repository, preview: None }
    }

    /// A client for the `meitner dev` that has its page on this port.
    pub async fn dev(port: u16) -> Result<Self, Error> {
        let repository = dev::repository(port).await?;
        let server = Server::Dev { port, namespace: repository.namespace().unwrap_or_default() };
        Ok(Self { server, repository: Some(repository.name_any()), preview: None })
    }

    /// Turns to a preview, which goes by any name that [`previews::find`] takes.
    pub async fn choose_preview(&mut self, name: &str) -> Result<(), Error> {
        let mut all: Vec<Preview> = self.get("previews", &[]).await?;
        if let Some(repository) = &self.repository {
            all.retain(|preview| preview.spec.repository == *repository);
        }
        self.preview = Some(previews::choose(all, name)?.name_any());
        Ok(())
    }

    async fn get<T: DeserializeOwned>(&self, path: &str, query: &Query<'_>) -> Result<T, Error> {
        read_json(self.send(Method::GET, path, query, Vec::new()).await?).await
    }

    async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        read_json(self.send(Method::POST, path, &[], serde_json::to_vec(body)?).await?).await
    }

    /// Reads a listing's first `most` items. The result has a cursor if there are more.
    async fn list<T: DeserializeOwned>(&self, path: &str, filter: &Query<'_>, most: usize) -> Result<Page<T>, Error> {
        let mut found = Page { items: Vec::new(), cursor: None };
        loop {
            let limit = most.saturating_sub(found.items.len()).min(PAGE).to_string();
            let mut query = vec![("limit", Some(limit.as_str())), ("cursor", found.cursor.as_deref())];
            query.extend_from_slice(filter);
            let page: Page<T> = self.get(path, &query).await?;
            found.items.extend(page.items);
            found.cursor = page.cursor;
            if found.cursor.is_none() || found.items.len() >= most {
                return Ok(found);
            }
        }
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &Query<'_>,
        body: Vec<u8>,
    ) -> Result<Response<Body>, Error> {
        let mut all = vec![("repository", self.repository.as_deref()), ("preview", self.preview.as_deref())];
        all.extend_from_slice(query);
        let path = with_query(path, &all);
        match &self.server {
            Server::Cluster(controller) => controller.send(method, &path, body).await,
            Server::Dev { port, namespace } => {
                dev::send(*port, method, &format!("namespaces/{namespace}/{path}"), body).await
            }
        }
    }
}

fn with_query(path: &str, query: &Query<'_>) -> String {
    let pairs = query.iter().filter_map(|(name, value)| value.map(|value| format!("{name}={}", encode(value))));
    format!("{path}?{}", Vec::from_iter(pairs).join("&"))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Checks that a user's text can stand in a path. The API server's proxy would follow a `/` or a `..`, even an encoded one.
fn segment<'a>(what: &str, text: &'a str) -> Result<&'a str, Error> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || matches!(character, '-' | '.');
    if text.starts_with(|first: char| first.is_ascii_alphanumeric()) && text.chars().all(is_allowed) {
        Ok(text)
    } else {
        Err(Error::NotFound(format!("{text:?} is not {what}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_one_value_of_the_query() {
        let query = [("key", Some("a&preview=b/é")), ("cursor", None), ("limit", Some("1"))];
        assert_eq!(with_query("state", &query), "state?key=a%26preview%3Db%2F%C3%A9&limit=1");
    }

    #[test]
    fn a_users_text_cannot_lead_to_another_path() {
        assert_eq!(segment("a keyspace", "shop.carts-2").unwrap(), "shop.carts-2");
        for text in ["", "..", "a/value", "a?b", "a%2Fb"] {
            assert!(segment("a keyspace", text).is_err(), "{text}");
        }
    }
}
