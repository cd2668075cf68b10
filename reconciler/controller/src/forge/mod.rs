//! GitHub, GitLab, Gitea and Forgejo: their open pull requests, commit statuses and comments.

mod app;
mod http;

use jiff::Timestamp;
use meitner_crds::{ForgeKind, Repository};
use reqwest::Method;
use serde_json::{Value, json};

use self::http::Http;
pub(crate) use self::http::{Error, Secret};

/// GitHub refuses a longer description.
const MAX_DESCRIPTION_BYTES: usize = 140;

pub(crate) struct Forge {
    kind: ForgeKind,
    http: Http,
    /// The repository, below the API's root.
    root: String,
    user_id: Option<Value>,
}

/// A pull request or a branch.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Proposal {
    pub number: Option<u32>,
    pub branch: String,
    pub base: String,
    pub title: String,
    pub commit: String,
    pub labels: Vec<String>,
    pub is_draft: bool,
    pub is_fork: bool,
    pub updated: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Pending,
    Success,
    Failure,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CommitStatus {
    pub commit: String,
    pub context: String,
    pub state: State,
    pub description: String,
    pub url: Option<String>,
    /// The pull request's number, if the commit is a fork's.
    pub fork: Option<u32>,
}

impl Forge {
    /// `None` for a forge whose API we do not speak.
    pub fn of(repository: &Repository) -> Result<Option<Self>, Error> {
        let Some(forge) = repository.spec.forge.as_ref().filter(|forge| forge.kind != ForgeKind::Bitbucket) else {
            return Ok(None);
        };
        let (origin, path) = meitner_git::web_address(&repository.spec.url)?;
        let (below, short) =
            path.rmatch_indices('/').nth(1).map_or(("", path.as_str()), |(at, _)| (&path[..=at], &path[at + 1..]));
        let (api, root) = match forge.kind {
            ForgeKind::GitLab => (format!("{origin}/api/v4"), format!("/projects/{}", path.replace('/', "%2F"))),
            ForgeKind::GitHub if origin == "https://github.com" => {
                ("https://api.github.com".into(), format!("/repos/{short}"))
            }
            ForgeKind::GitHub => (format!("{origin}/api/v3"), format!("/repos/{short}")),
            _ => (format!("{origin}/{below}api/v1"), format!("/repos/{short}")),
        };
        let api = if forge.api_url.is_empty() { api } else { forge.api_url.trim_end_matches('/').to_owned() };
        Ok(Some(Self { kind: forge.kind, http: Http::new(forge.kind, api, root.clone()), root, user_id: None }))
    }

    /// Returns whether the Secret has a token or an App's key.
    pub fn use_secret(&mut self, secret: Secret) -> Result<bool, Error> {
        self.http.use_secret(secret)
    }

    pub async fn open_proposals(&mut self) -> Result<Vec<Proposal>, Error> {
        let state = if self.is_gitlab() { "opened" } else { "open" };
        let listed = self.http.list(&format!("{}?state={state}&", self.pulls())).await?;
        listed
            .iter()
            .map(|it| {
                self.proposal(it).ok_or_else(|| Error::Other("it lists a pull request with no number or commit".into()))
            })
            .collect()
    }

    /// A listing in pages can miss one while others close, so each is asked about before its preview goes.
    pub async fn is_open(&mut self, number: u32) -> Result<bool, Error> {
        let state = self.http.get(&format!("{}/{number}", self.pulls())).await?["state"].take();
        state
            .as_str()
            .map(|state| state.starts_with("open"))
            .ok_or_else(|| Error::Other("it gives a pull request with no state".into()))
    }

    /// With `check`, looks first whether the forge has it already, as after a restart.
    pub async fn set_status(&mut self, status: &CommitStatus, check: bool) -> Result<(), Error> {
        let state = match (status.state, self.is_gitlab()) {
            (State::Pending, _) => "pending",
            (State::Success, _) => "success",
            (State::Failure, true) => "failed",
            (State::Failure, false) => "failure",
            (State::Cancelled, true) => "canceled",
            (State::Cancelled, false) => "error",
        };
        let (name, latest) = match self.is_gitlab() {
            true => ("name", format!("{}/repository/commits/{}/statuses", self.root, status.commit)),
            false => ("context", format!("{}/commits/{}/status", self.root, status.commit)),
        };
        if check && status.state != State::Pending {
            let known = self.http.get(&latest).await?;
            let mut all = known.as_array().or(known["statuses"].as_array()).into_iter().flatten();
            if all.any(|it| it[name] == status.context && (it["state"] == state || it["status"] == state)) {
                return Ok(());
            }
        }
        let description = meitner_crds::condition::shorten(
            status.description.lines().next().unwrap_or_default(),
            MAX_DESCRIPTION_BYTES,
        );
        let mut body = json!({"state": state, name: status.context, "description": description});
        status.url.iter().for_each(|url| body["target_url"] = json!(url));
        // GitLab refuses a status for a commit on none of the project's branches, unless it is given a ref.
        if let Some(number) = status.fork.filter(|_| self.is_gitlab()) {
            body["ref"] = json!(format!("refs/merge-requests/{number}/head"));
        }
        match self.http.write(Method::POST, &format!("{}/statuses/{}", self.root, status.commit), &body).await {
            Err(Error::Refused(400, message)) if message.contains("Cannot transition") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Edits our comment that has `marker`, or makes one. Anyone can write the marker, so the author is checked too.
    pub async fn set_comment(&mut self, number: u32, marker: &str, text: &str) -> Result<(), Error> {
        let (all, edit) = match self.is_gitlab() {
            true => {
                (format!("{}/{number}/notes", self.pulls()), (Method::PUT, format!("{}/{number}/notes", self.pulls())))
            }
            false => (
                format!("{}/issues/{number}/comments", self.root),
                (Method::PATCH, format!("{}/issues/comments", self.root)),
            ),
        };
        if self.user_id.is_none() && self.http.app_id().is_none() {
            self.user_id = Some(self.http.get("/user").await?["id"].take());
        }
        let (comments, body) =
            (self.http.list(&format!("{all}?")).await?, json!({"body": format!("{marker}\n{text}")}));
        let is_ours = |comment: &&Value| match self.http.app_id() {
            Some(app) => {
                comment["user"]["type"] == "Bot"
                    && comment["performed_via_github_app"]["id"].as_u64() == app.parse().ok()
            }
            None => [&comment["user"]["id"], &comment["author"]["id"]]
                .into_iter()
                .any(|id| !id.is_null() && Some(id) == self.user_id.as_ref()),
        };
        match comments
            .iter()
            .filter(is_ours)
            .find(|comment| comment["body"].as_str().is_some_and(|it| it.starts_with(marker)))
        {
            Some(comment) if comment["body"] == body["body"] => Ok(()),
            Some(comment) => self.http.write(edit.0, &format!("{}/{}", edit.1, comment["id"]), &body).await.map(drop),
            None => self.http.write(Method::POST, &all, &body).await.map(drop),
        }
    }

    fn proposal(&self, it: &Value) -> Option<Proposal> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let [number, commit, branch, base, from, to] = match self.is_gitlab() {
            true => ["/iid", "/sha", "/source_branch", "/target_branch", "/source_project_id", "/target_project_id"],
            false => ["/number", "/head/sha", "/head/ref", "/base/ref", "/head/repo/id", "/base/repo/id"],
        }
        .map(|pointer| it.pointer(pointer).unwrap_or(&Value::Null));
        Some(Proposal {
            number: Some(number.as_u64()?.try_into().ok()?),
            commit: commit.as_str()?.to_owned(),
            branch: text(branch),
            base: text(base),
            title: text(&it["title"]),
            labels: it["labels"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|label| text(label.get("name").unwrap_or(label)))
                .collect(),
            is_draft: it["draft"] == true,
            // A deleted fork has no repository. With Gitea's AGit, anyone can push a head that is no branch.
            is_fork: from.is_null() || from != to || text(branch).starts_with("refs/pull/"),
            updated: text(&it["updated_at"]).parse().ok(),
        })
    }

    fn pulls(&self) -> String {
        format!("{}/{}", self.root, if self.is_gitlab() { "merge_requests" } else { "pulls" })
    }

    fn is_gitlab(&self) -> bool {
        self.kind == ForgeKind::GitLab
    }
}
