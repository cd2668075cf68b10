//! Reads a request as the Kubernetes API defines it.

use std::collections::HashMap;
use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use serde_json::Value;

use crate::error::ApiError;
use crate::selector::LabelSelector;

const DEFAULT_WATCH_TIMEOUT: Duration = Duration::from_secs(290);

pub(crate) struct ApiRequest {
    pub verb: Verb,
    pub target: Target,
    pub selector: LabelSelector,
    pub is_dry_run: bool,
}

pub(crate) enum Verb {
    Get,
    List,
    Watch {
        since: u64,
        timeout: Duration,
    },
    Create(Value),
    Replace(Value),
    Apply(Value),
    MergePatch(Value),
    JsonPatch(json_patch::Patch),
    /// With a UID, only the object that has it is deleted.
    Delete {
        uid: Option<String>,
    },
}

/// What a request's path names.
pub(crate) struct Target {
    /// The kind's plural and its group, such as `functions.fission.io` or `configmaps`.
    pub resource: String,
    /// Absent for a kind that has no namespace, and for a listing of all namespaces.
    pub namespace: Option<String>,
    /// Absent for a collection.
    pub name: Option<String>,
    /// Whether it is the object's status subresource.
    pub is_status: bool,
}

impl ApiRequest {
    pub fn parse(head: &Parts, body: &[u8]) -> Result<Self, ApiError> {
        let target = Target::parse(head.uri.path())?;
        let query: HashMap<_, _> = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
        if query.contains_key("fieldSelector") {
            return Err(ApiError::bad_request("field selectors are not supported"));
        }
        let number = |name: &str| query.get(name).and_then(|text| text.parse().ok());
        let json = || serde_json::from_slice::<Value>(body).map_err(ApiError::bad_request);
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let verb = match (&head.method, content_type) {
            (&Method::GET, _) if query.contains_key("watch") => Verb::Watch {
                since: number("resourceVersion").unwrap_or(0),
                timeout: number("timeoutSeconds").map_or(DEFAULT_WATCH_TIMEOUT, Duration::from_secs),
            },
            (&Method::GET, _) if target.name.is_none() => Verb::List,
            (&Method::GET, _) => Verb::Get,
            (&Method::POST, _) => Verb::Create(json()?),
            (&Method::PUT, _) => Verb::Replace(json()?),
            (&Method::PATCH, "application/apply-patch+yaml") => Verb::Apply(json()?),
            (&Method::PATCH, "application/merge-patch+json") => Verb::MergePatch(json()?),
            (&Method::PATCH, "application/json-patch+json") => {
                Verb::JsonPatch(serde_json::from_slice(body).map_err(ApiError::bad_request)?)
            }
            (&Method::DELETE, _) => Verb::Delete { uid: json()?["preconditions"]["uid"].as_str().map(str::to_owned) },
            (method, _) => return Err(ApiError::bad_request(format!("{method} of {content_type} is not supported"))),
        };
        let selector = LabelSelector::parse(query.get("labelSelector").map_or("", |text| text))?;
        Ok(Self { verb, target, selector, is_dry_run: query.contains_key("dryRun") })
    }
}

impl Target {
    fn parse(path: &str) -> Result<Self, ApiError> {
        let segments: Vec<_> = path.split('/').collect();
        let (group, rest) = match &segments[..] {
            ["", "api", _version, rest @ ..] => (None, rest),
            ["", "apis", group, _version, rest @ ..] => (Some(group), rest),
            _ => return Err(ApiError::NotFound(path.into())),
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(namespace.to_string()), rest),
            _ => (None, rest),
        };
        let (plural, name, is_status) = match rest {
            [plural] => (plural, None, false),
            [plural, name] => (plural, Some(name.to_string()), false),
            [plural, name, "status"] => (plural, Some(name.to_string()), true),
            _ => return Err(ApiError::NotFound(path.into())),
        };
        let resource = group.map_or_else(|| plural.to_string(), |group| format!("{plural}.{group}"));
        Ok(Self { resource, namespace, name, is_status })
    }
}
