//! The kind Preview, and a Repository's settings for previews.

use std::time::Duration;

use kube::CustomResource;
use kube::core::ObjectMeta;
use meitner_wire::digest::sha256;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::Condition;
use crate::definitions::Definition;
use crate::track::Share;
use crate::{Decryption, Repository, RepositoryStatus, RouteConfig, SecretReference, duration, is_default};

/// One open pull request or branch, served at a host of its own. The reconciler makes and deletes these.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "meitner.dev", version = "v1", kind = "Preview", namespaced, status = "PreviewStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", doc = "One pull request, at a host of its own.")]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewSpec {
    /// The Repository, in the same namespace.
    pub repository: String,
    /// The pull request's number. Absent for a branch.
    #[serde(skip_serializing_if = "is_default")]
    pub number: Option<u32>,
    /// The head branch.
    #[serde(skip_serializing_if = "is_default")]
    pub branch: String,
    /// The pull request's title.
    #[serde(skip_serializing_if = "is_default")]
    pub title: String,
    /// The head commit.
    pub commit: String,
    /// A fork's commit runs only once the annotation `meitner.dev/approve` has its whole id.
    #[serde(skip_serializing_if = "is_default")]
    pub fork: bool,
    /// The host at which it is served.
    pub host: String,
    /// The SHA-256 of the token that a request must bring.
    #[serde(skip_serializing_if = "is_default")]
    pub token_sha256: String,
}

/// What the preview serves, and where.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// Where it is served.
    #[serde(skip_serializing_if = "is_default")]
    pub url: String,
    /// The commit that is being deployed, or was last.
    #[serde(skip_serializing_if = "is_default")]
    pub fetched_commit: String,
    /// The commit that the URL serves.
    #[serde(skip_serializing_if = "is_default")]
    pub live_commit: String,
    /// The Release that the URL serves. Writing this field is the switch.
    #[serde(skip_serializing_if = "is_default")]
    pub live_release: String,
    /// That Release, and those that are kept within reach beside it.
    #[serde(skip_serializing_if = "is_default")]
    pub serving: Vec<Share>,
    /// The value of the annotation `meitner.dev/sync` that was last acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub last_handled_sync: String,
    /// The reconciler that leads.
    #[serde(skip_serializing_if = "is_default")]
    pub leader: String,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

/// A Repository's settings for previews.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Previews {
    /// Turns previews on.
    #[serde(skip_serializing_if = "is_default")]
    pub enabled: bool,
    /// Each preview's host is `pr-<number>-<repository>-<namespace>.<domain>`. Default: localhost.
    #[schemars(pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?\.?)*$"))]
    #[serde(skip_serializing_if = "is_default")]
    pub domain: String,
    /// Only pull requests with one of these labels get a preview.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    /// Drafts get one too.
    #[serde(skip_serializing_if = "is_default")]
    pub drafts: bool,
    /// Forks get one too, for each commit that is approved.
    #[serde(skip_serializing_if = "is_default")]
    pub forks: bool,
    /// Branches that match this get previews, in place of pull requests. `*` matches any text.
    #[serde(skip_serializing_if = "is_default")]
    pub branches: String,
    /// The most previews. Default: 50.
    #[schemars(range(max = 1000))]
    #[serde(skip_serializing_if = "is_default")]
    pub max: Option<u32>,
    /// A pull request or branch with no change for this long loses its preview, until the next.
    #[schemars(pattern(duration::PATTERN))]
    #[serde(skip_serializing_if = "is_default")]
    pub ttl: Option<String>,
    /// The Secret whose key `token` a request must bring, in `X-Meitner-Token` or as the password of basic auth.
    #[serde(skip_serializing_if = "is_default")]
    pub token_secret_ref: Option<SecretReference>,
    /// Makes an Ingress or an HTTPRoute for `*.<domain>`. `hostnames` and `path` are not used.
    #[serde(skip_serializing_if = "is_default")]
    pub route: Option<RouteConfig>,
    /// The key for the Secrets of the overlay `preview`. It must not be production's.
    #[serde(skip_serializing_if = "is_default")]
    pub decryption: Option<Decryption>,
    /// The service accounts of the previews' namespace that their functions may run as. A fork gets none.
    #[serde(skip_serializing_if = "is_default")]
    pub service_accounts: Vec<String>,
}

/// Where a preview's Release runs, and how far it is trusted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewScope {
    /// Where its functions run.
    pub namespace: String,
    /// The commit is a fork's, and gets no Secrets.
    #[serde(skip_serializing_if = "is_default")]
    pub fork: bool,
}

/// Another name for [`PreviewScope`], after the field of a Release that holds it.
pub type Sandbox = PreviewScope;

impl Previews {
    /// The domain under which previews have their hosts.
    pub fn domain(&self) -> &str {
        if self.domain.is_empty() { "localhost" } else { &self.domain }
    }

    /// How long a preview lasts with no change, if that is set and valid.
    pub fn ttl(&self) -> Option<Duration> {
        duration::of_field(&self.ttl)
    }
}

impl Repository {
    /// Where all its previews run.
    pub fn preview_namespace(&self) -> String {
        let namespace = self.metadata.namespace.as_deref().unwrap_or_default();
        let name = self.metadata.name.as_deref().unwrap_or_default();
        dns_label(&format!("{namespace}-{name}-preview"), 63)
    }
}

impl Preview {
    pub(crate) fn definition() -> Definition {
        Definition::of::<Self>().text_column("URL", ".status.url").text_column("Title", ".spec.title").ready_columns()
    }

    /// The name of its track, which its Releases have in `spec.repository`, such as `shop.pr-7`.
    pub fn subject(&self) -> String {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        let own = name.strip_prefix(&self.spec.repository).and_then(|rest| rest.strip_prefix('-'));
        format!("{}.{}", self.spec.repository, own.unwrap_or(name))
    }

    /// A Repository with no spec, and with the preview's metadata and status.
    #[deprecated(note = "use `track::Track::Preview`")]
    pub fn as_repository(&self) -> Repository {
        Repository {
            metadata: ObjectMeta { name: Some(self.subject()), ..self.metadata.clone() },
            status: Some(self.status.clone().unwrap_or_default().into()),
            ..Repository::default()
        }
    }
}

impl PreviewStatus {
    /// Takes from a track's status the fields that a preview has.
    pub fn new(url: String, status: RepositoryStatus) -> Self {
        let RepositoryStatus {
            observed_generation,
            fetched_commit,
            live_commit,
            live_release,
            serving,
            last_handled_sync,
            leader,
            conditions,
            ..
        } = status;
        Self {
            observed_generation,
            url,
            fetched_commit,
            live_commit,
            live_release,
            serving,
            last_handled_sync,
            leader,
            conditions,
        }
    }
}

/// Makes a DNS label of at most `length`. A text that is not one already is cut, and gets a digest that keeps it
/// distinct.
pub fn dns_label(text: &str, length: usize) -> String {
    if text.len() <= length && crate::validate::is_dns_label(text) {
        return text.to_owned();
    }
    let plain = text.chars().map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' });
    let start: String = plain.take(length.saturating_sub(9)).collect();
    format!("{}-{:.8}", start.trim_matches('-'), sha256(text)).trim_start_matches('-').to_owned()
}
