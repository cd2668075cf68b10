//! The kind Repository.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::condition::{Condition, Time};
use crate::definitions::Definition;
use crate::track::Share;
use crate::validate::{Validate, Violations, common};
use crate::{
    Follow, MAX_RECEIVERS, NotificationReceiver, Previews, PromotionStatus, Raw, ReceiverStatus, RollbackStatus,
    Rollout, RolloutStatus, duration, is_default,
};

/// A Git repository of function specs, deployed into this namespace.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(group = "meitner.dev", version = "v1", kind = "Repository", namespaced, status = "RepositoryStatus")]
#[kube(derive = "Default", derive = "PartialEq", category = "meitner", shortname = "repo")]
#[kube(doc = "A Git repository of function specs, deployed into this namespace.")]
#[serde(default, rename_all = "camelCase")]
pub struct RepositorySpec {
    /// An HTTPS, HTTP or SSH URL. `meitner apply` writes `upload://` and the digest of what it has uploaded.
    pub url: String,
    /// What to deploy. Default: the remote's HEAD.
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    pub reference: GitReference,
    /// The specs directory. Default: `specs`.
    #[serde(skip_serializing_if = "is_default")]
    pub path: String,
    /// Applies the directory `overlays/<overlay>` beside `path`.
    #[serde(skip_serializing_if = "is_default")]
    pub overlay: String,
    /// How often to poll. Default: 30s.
    #[schemars(pattern(duration::PATTERN))]
    #[serde(skip_serializing_if = "is_default")]
    pub interval: Option<String>,
    /// The Secret with the credentials for `url`.
    #[serde(skip_serializing_if = "is_default")]
    pub secret_ref: Option<SecretReference>,
    /// The Secret whose values list the SSH or OpenPGP keys by which a commit must be signed.
    #[serde(skip_serializing_if = "is_default")]
    pub signers_ref: Option<SecretReference>,
    /// Stops fetching, deploying and healing. The live Release keeps serving, and a rollback still works.
    #[serde(skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// `All` loads every changed function before the switch; `Busy` only those with traffic, and one per environment.
    #[serde(skip_serializing_if = "is_default")]
    pub verify: Verify,
    /// The hosts that its routes may claim; `*.example.com` covers one label. Default: any that is free.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: Vec<String>,
    /// What deleting the Repository does: `Orphan` leaves plain Fission objects serving, `Delete` removes them.
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
    /// How many Releases to keep. Default: 10.
    #[schemars(range(min = 2, max = 100))]
    #[serde(skip_serializing_if = "is_default")]
    pub keep_releases: Option<u32>,
    /// Goes back by itself when a new Release answers with too many errors.
    #[serde(skip_serializing_if = "is_default")]
    pub auto_rollback: Option<AutoRollback>,
    /// Gives each new Release its traffic step by step, and withdraws one that does worse than the live one.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Option<Rollout>,
    /// Deploys the commit that is live in another Repository, as it was built there. It takes the place of `ref`.
    #[serde(skip_serializing_if = "is_default")]
    pub follow: Option<Follow>,
    /// The Repositories that may follow this one and copy its builds, each as `namespace/name`.
    #[serde(skip_serializing_if = "is_default")]
    pub followers: Vec<String>,
    /// The forge that sends webhooks, lists pull requests and shows statuses.
    #[serde(skip_serializing_if = "is_default")]
    pub forge: Option<Forge>,
    /// A URL for each pull request.
    #[serde(skip_serializing_if = "is_default")]
    pub previews: Previews,
    /// What an administrator grants to this repository's builds.
    #[serde(skip_serializing_if = "is_default")]
    pub builds: BuildGrants,
    /// The key for the Secrets in files named `*.sops.yaml`.
    #[serde(skip_serializing_if = "is_default")]
    pub decryption: Option<Decryption>,
    /// The service accounts of this namespace that its functions may run as.
    #[serde(skip_serializing_if = "is_default")]
    pub service_accounts: Vec<String>,
    /// The webhooks and Slack channels that are told of its Releases and its dead letters.
    #[serde(skip_serializing_if = "is_default")]
    pub notifications: Vec<NotificationReceiver>,
}

impl RepositorySpec {
    /// What `url` begins with when the commit was uploaded by `meitner apply`.
    pub const UPLOAD: &str = "upload://";

    /// The SHA-256 of the stored pack that holds its commit, if it has no Git server.
    pub fn upload(&self) -> Option<&str> {
        self.url.strip_prefix(Self::UPLOAD)
    }

    /// The specs directory, from the root of the repository.
    pub fn specs_path(&self) -> &str {
        if self.path.is_empty() { "specs" } else { &self.path }
    }

    /// How often to poll, if that is set and valid.
    pub fn interval(&self) -> Option<Duration> {
        duration::of_field(&self.interval)
    }
}

/// What to deploy. At most one of the fields is set.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GitReference {
    /// Follows this branch's head.
    #[serde(skip_serializing_if = "is_default")]
    pub branch: String,
    /// Follows this tag.
    #[serde(skip_serializing_if = "is_default")]
    pub tag: String,
    /// The highest tag in this range, such as `>=1.2, <2`.
    #[serde(skip_serializing_if = "is_default")]
    pub semver: String,
    /// A full commit id.
    #[serde(skip_serializing_if = "is_default")]
    pub commit: String,
}

/// A Secret in the same namespace.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretReference {
    /// Its name.
    pub name: String,
}

/// The key with which Secrets from Git are decrypted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Decryption {
    /// The Secret, in the Repository's namespace, whose entry `age.agekey` holds private keys of age.
    pub secret_ref: SecretReference,
}

string_enum! {
    /// Which changed functions are loaded before a switch.
    Verify {
        /// Every one is loaded.
        All = "All",
        /// Those with traffic are loaded, and one for each Environment.
        Busy = "Busy",
    }
}

string_enum! {
    /// What becomes of a Repository's objects when it is deleted.
    DeletionPolicy {
        /// They go on serving as plain Fission objects.
        Orphan = "Orphan",
        /// They are deleted.
        Delete = "Delete",
    }
}

/// When a new Release is rolled back without being asked.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoRollback {
    /// The share of answers with a status of 500 or above that a Release may not pass. Default: 10.
    #[schemars(range(max = 99))]
    #[serde(skip_serializing_if = "is_default")]
    pub error_percent: Option<u32>,
    /// Fewer requests than this decide nothing. Default: 20.
    #[serde(skip_serializing_if = "is_default")]
    pub min_requests: Option<u32>,
    /// How long a new Release is watched. Default: 5m.
    #[schemars(pattern(duration::PATTERN))]
    #[serde(skip_serializing_if = "is_default")]
    pub window: Option<String>,
}

impl AutoRollback {
    /// How long a new Release is watched, if that is set and valid.
    pub fn window(&self) -> Option<Duration> {
        duration::of_field(&self.window)
    }
}

/// The service that hosts the repository.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Forge {
    /// Decides how a webhook's signature is checked.
    pub kind: ForgeKind,
    /// The Secret with `webhookSecret`; and for feedback and private pull requests, `token` or a GitHub App's `appId` and `privateKey`.
    pub secret_ref: SecretReference,
    /// The root of its API, where that does not follow from `url`.
    #[serde(skip_serializing_if = "is_default")]
    pub api_url: String,
    /// Whether commits get statuses. On GitLab they join the commit's pipeline, and can hold up a merge. Default: true.
    #[serde(skip_serializing_if = "is_default")]
    pub commit_statuses: Option<bool>,
}

string_enum! {
    /// The forges whose webhooks and APIs Meitner knows.
    ForgeKind {
        /// GitHub, or GitHub Enterprise.
        GitHub = "github",
        /// GitLab.
        GitLab = "gitlab",
        /// Gitea.
        Gitea = "gitea",
        /// Forgejo, which has Gitea's API.
        Forgejo = "forgejo",
        /// Bitbucket.
        Bitbucket = "bitbucket",
    }
}

/// What an administrator grants to a Repository's builds.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BuildGrants {
    /// Secrets whose keys become environment variables and files of each build. Their values are masked in its log.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<SecretReference>,
    /// Environment variables of each build, such as `HTTPS_PROXY`.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
    /// The Secret whose `ca.crt` builds trust.
    #[serde(skip_serializing_if = "is_default")]
    pub ca_secret_ref: Option<SecretReference>,
    /// A PersistentVolumeClaim in which package managers keep their downloads between builds.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_claim: String,
    /// How long a build may take.
    #[schemars(pattern(duration::PATTERN))]
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// Requests and limits of the builder container.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Raw,
}

impl BuildGrants {
    /// How long a build may take, if that is set and valid.
    pub fn timeout(&self) -> Option<Duration> {
        duration::of_field(&self.timeout)
    }
}

/// What was fetched, and what is live.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RepositoryStatus {
    /// The generation that this status is about.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    /// The commit that `ref` pointed to at the last fetch.
    #[serde(skip_serializing_if = "is_default")]
    pub fetched_commit: String,
    /// The commit of the live Release.
    #[serde(skip_serializing_if = "is_default")]
    pub live_commit: String,
    /// The last Release that had all traffic. Writing this field is the switch.
    #[serde(skip_serializing_if = "is_default")]
    pub live_release: String,
    /// The Releases that routers serve, each with its part of the traffic.
    #[serde(skip_serializing_if = "is_default")]
    pub serving: Vec<Share>,
    /// The rollout that is under way, or else the last one.
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: Option<RolloutStatus>,
    /// What it has taken from the Repository that it follows, and what waits.
    #[serde(skip_serializing_if = "is_default")]
    pub promotion: Option<PromotionStatus>,
    /// The rollback that decides what is live, while one does.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback: Option<RollbackStatus>,
    /// Objects that are served as edited, not as Git has them.
    #[serde(skip_serializing_if = "is_default")]
    pub detached: Vec<String>,
    /// The WorkflowRuns from Git that have been started. None of these names starts another run.
    #[serde(skip_serializing_if = "is_default")]
    pub started_runs: Vec<String>,
    /// When a correctly signed webhook last brought a new commit.
    #[serde(skip_serializing_if = "is_default")]
    pub last_webhook: Option<Time>,
    /// The value of the annotation `meitner.dev/sync` that was last acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub last_handled_sync: String,
    /// What each receiver of notifications has been told, and what waits for it.
    #[serde(skip_serializing_if = "is_default")]
    pub notifications: Vec<ReceiverStatus>,
    /// The reconciler that leads. A new one writes its name first, which voids any switch that the old one has begun.
    #[serde(skip_serializing_if = "is_default")]
    pub leader: String,
    /// Ready, and Reconciling or Stalled while they hold, as kstatus reads them.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
}

impl Repository {
    pub(crate) fn definition() -> Definition {
        let one_reference = "!has(self.ref) || \
            [has(self.ref.branch), has(self.ref.tag), has(self.ref.semver), has(self.ref.commit)].filter(x, x).size() <= 1";
        let rising_steps = "!has(self.rollout) || !has(self.rollout.steps) || self.rollout.steps.isSorted()";
        let whole_follow = "!has(self.follow) || (has(self.follow.__namespace__) && has(self.follow.repository))";
        let only_follows = "!has(self.follow) || \
            !(has(self.ref) || (has(self.previews) && has(self.previews.enabled) && self.previews.enabled))";
        // The name goes into labels and into the names of Releases and Packages.
        let short_name = "self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$')";
        Definition::of::<Self>()
            .rule("has(self.url) && self.url != ''", "url is required")
            .rule(one_reference, "ref takes one of branch, tag, semver and commit")
            .rule(rising_steps, "rollout.steps must go from the least percentage up")
            .rule(whole_follow, "follow takes a namespace and a repository")
            .rule(only_follows, "a Repository with follow has no ref, and no previews as it builds nothing")
            .merge_by("notifications", &["name"])
            .limit("notifications", json!({"maxItems": MAX_RECEIVERS}))
            .object_rule(short_name, "the name takes at most 40 lower-case letters, digits and dashes")
            .text_column("Live", ".status.liveRelease")
            .ready_columns()
            .text_column("Rollout", ".status.rollout.summary")
            .text_column("Promotion", ".status.promotion.message")
    }
}

/// The schema refuses all of this too, but an object may be older than its schema.
impl Validate for Repository {
    fn check(&self, found: &mut Violations) {
        let spec = &self.spec;
        let durations = [
            ("/spec/interval", spec.interval.as_ref()),
            ("/spec/builds/timeout", spec.builds.timeout.as_ref()),
            ("/spec/previews/ttl", spec.previews.ttl.as_ref()),
            ("/spec/autoRollback/window", spec.auto_rollback.as_ref().and_then(|policy| policy.window.as_ref())),
            ("/spec/rollout/hold", spec.rollout.as_ref().and_then(|policy| policy.hold.as_ref())),
        ];
        for (at, text) in durations {
            if let Some(text) = text {
                common::duration(text, at, found);
            }
        }
    }
}
