//! The calls that Meitner makes to a forge, in each forge's dialect.

use meitner_crds::condition::shorten;
use meitner_crds::{ForgeKind, Repository};
use meitner_git::Policy;
use meitner_plan::feedback::CommitState;
use meitner_plan::previews::Proposal;
use reqwest::Method;
use serde_json::{Value, json};

use crate::Error;
use crate::address::Address;
use crate::http::{Http, Secret};

/// The longest description of a commit status that GitHub takes.
const MAX_DESCRIPTION_BYTES: usize = 140;

/// A client for one repository on its forge.
pub struct Forge {
    kind: ForgeKind,
    http: Http,
    /// The repository, below the API's root.
    root: String,
    user_id: Option<Value>,
}

/// The mark that a forge shows beside a commit.
#[derive(Clone, Debug, PartialEq)]
pub struct CommitStatus {
    /// The commit's id.
    pub commit: String,
    /// The status's name. A forge keeps one status for each commit and name.
    pub context: String,
    /// Whether the commit serves.
    pub state: CommitState,
    /// One line on why.
    pub description: String,
    /// Where the status links to.
    pub url: Option<String>,
    /// The pull request's number, if the commit is a fork's.
    pub fork: Option<u32>,
}

impl Forge {
    /// The client for a Repository's forge. `None` if it has none, or one whose API we do not speak.
    pub fn of(repository: &Repository, policy: Policy) -> Result<Option<Self>, Error> {
        let Some(forge) = repository.spec.forge.as_ref().filter(|forge| forge.kind != ForgeKind::Bitbucket) else {
            return Ok(None);
        };
        let Address { api, root } = Address::new(forge, &repository.spec.url)?;
        Ok(Some(Self { kind: forge.kind, http: Http::new(forge.kind, api, root.clone(), policy), root, user_id: None }))
    }

    /// Takes the credentials from `secret`, and returns whether it has changed. With none, calls are anonymous.
    pub fn use_secret(&mut self, secret: Secret) -> Result<bool, Error> {
        let is_new = self.http.use_secret(secret)?;
        if is_new {
            self.user_id = None;
        }
        Ok(is_new)
    }

    /// Whether the Secret has a token or an App's key, which statuses and comments need.
    pub fn has_credentials(&self) -> bool {
        self.http.has_credentials()
    }

    /// What the Repository's owner can do about `error`, where the forge's own words do not say.
    pub fn advice(&self, error: &Error) -> Option<&'static str> {
        match error {
            Error::RateLimited | Error::Refused(401 | 403 | 404, _) if !self.has_credentials() => {
                Some("it was asked with no credentials; put a token in the Secret that forge.secretRef names")
            }
            Error::Refused(404, _) if self.is_gitlab() => {
                Some("check the token's rights, and set forge.apiUrl if GitLab is under a sub-path")
            }
            Error::Refused(404, _) => Some("check the token's rights, and forge.apiUrl"),
            Error::Refused(403, _) if self.is_gitlab() => {
                Some("check the token's rights; statuses on a protected branch need a role that may merge there")
            }
            _ => None,
        }
    }

    /// Lists the open pull requests.
    pub async fn open_proposals(&mut self) -> Result<Vec<Proposal>, Error> {
        let state = if self.is_gitlab() { "opened" } else { "open" };
        let listed = self.http.list(&format!("{}?state={state}&", self.pulls())).await?;
        listed
            .iter()
            .map(|it| {
                self.proposal(it)
                    .ok_or_else(|| Error::Unexpected("it lists a pull request with no number or commit".into()))
            })
            .collect()
    }

    /// Whether one pull request is open. A listing in pages can miss one while others close.
    pub async fn is_open(&mut self, number: u32) -> Result<bool, Error> {
        let state = self.http.get(&format!("{}/{number}", self.pulls())).await?["state"].take();
        state
            .as_str()
            .map(|state| state.starts_with("open"))
            .ok_or_else(|| Error::Unexpected("it gives a pull request with no state".into()))
    }

    /// Posts a commit status. With `check`, it looks first whether the forge has it already, as after a restart.
    pub async fn set_status(&mut self, status: &CommitStatus, check: bool) -> Result<(), Error> {
        let state = match (status.state, self.is_gitlab()) {
            (CommitState::Pending, _) => "pending",
            (CommitState::Success, _) => "success",
            (CommitState::Failure, true) => "failed",
            (CommitState::Failure, false) => "failure",
            (CommitState::Cancelled, true) => "canceled",
            (CommitState::Cancelled, false) => "error",
        };
        let (name, latest) = if self.is_gitlab() {
            ("name", format!("{}/repository/commits/{}/statuses", self.root, status.commit))
        } else {
            ("context", format!("{}/commits/{}/status", self.root, status.commit))
        };
        if check && status.state != CommitState::Pending {
            let known = match self.http.get(&latest).await {
                // The write below tells a dropped commit from a real refusal.
                Err(Error::Refused(..)) => Value::Null,
                known => known?,
            };
            let mut all = known.as_array().or(known["statuses"].as_array()).into_iter().flatten();
            if all.any(|it| it[name] == status.context && (it["state"] == state || it["status"] == state)) {
                return Ok(());
            }
        }
        let description = shorten(status.description.lines().next().unwrap_or_default(), MAX_DESCRIPTION_BYTES);
        let mut body = json!({"state": state, name: status.context, "description": description});
        if let Some(url) = &status.url {
            body["target_url"] = json!(url);
        }
        // GitLab refuses a status for a commit on none of the project's branches, unless it is given a ref.
        if self.is_gitlab()
            && let Some(number) = status.fork
        {
            body["ref"] = json!(format!("refs/merge-requests/{number}/head"));
        }
        match self.write(Method::POST, &format!("/statuses/{}", status.commit), &body).await {
            Err(Error::Refused(400, message)) if message.contains("Cannot transition") => Ok(()),
            // The forge has dropped the commit after a force-push, unless it hides the whole repository from us.
            Err(Error::Refused(404 | 422, _)) => self.http.get(&self.root).await.map(drop),
            result => result,
        }
    }

    /// Edits our comment that has `marker`, or makes one. Anyone can write the marker, so the author is checked too.
    pub async fn set_comment(&mut self, number: u32, marker: &str, text: &str) -> Result<(), Error> {
        let all = if self.is_gitlab() {
            format!("/merge_requests/{number}/notes")
        } else {
            format!("/issues/{number}/comments")
        };
        if self.user_id.is_none() && !self.http.is_app() {
            self.user_id = Some(self.http.get("/user").await?["id"].take());
        }
        let comments = self.http.list(&format!("{}{all}?", self.root)).await?;
        let has_marker = |comment: &Value| comment["body"].as_str().is_some_and(|it| it.starts_with(marker));
        let body = json!({"body": format!("{marker}\n{text}")});
        match comments.iter().find(|comment| self.is_ours(comment) && has_marker(comment)) {
            Some(comment) if comment["body"] == body["body"] => Ok(()),
            Some(comment) if self.is_gitlab() => {
                self.write(Method::PUT, &format!("{all}/{}", comment["id"]), &body).await
            }
            Some(comment) => self.write(Method::PATCH, &format!("/issues/comments/{}", comment["id"]), &body).await,
            None => self.write(Method::POST, &all, &body).await,
        }
    }

    /// Whether `comment` was written with our credentials.
    fn is_ours(&self, comment: &Value) -> bool {
        if self.http.is_app() {
            let app = comment["performed_via_github_app"]["id"].as_u64();
            return comment["user"]["type"] == "Bot" && app.is_some() && app == self.http.app_number();
        }
        let author = if self.is_gitlab() { &comment["author"]["id"] } else { &comment["user"]["id"] };
        !author.is_null() && Some(author) == self.user_id.as_ref()
    }

    /// Writes to `path` below the repository.
    ///
    /// GitLab redirects only reads of a project that has moved, and refuses writes. Those then go to its id.
    async fn write(&mut self, method: Method, path: &str, body: &Value) -> Result<(), Error> {
        let written = self.http.write(method.clone(), &format!("{}{path}", self.root), body).await;
        if self.is_gitlab()
            && matches!(written, Err(Error::Refused(405, _)))
            && let Some(id) = self.http.get(&self.root).await?["id"].as_u64()
        {
            self.root = format!("/projects/{id}");
            return self.http.write(method, &format!("{}{path}", self.root), body).await.map(drop);
        }
        written.map(drop)
    }

    fn proposal(&self, it: &Value) -> Option<Proposal> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let [number, commit, branch, base, from, to] = if self.is_gitlab() {
            ["/iid", "/sha", "/source_branch", "/target_branch", "/source_project_id", "/target_project_id"]
        } else {
            ["/number", "/head/sha", "/head/ref", "/base/ref", "/head/repo/id", "/base/repo/id"]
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
