//! Asks the API server who a token is, and what they may do. Nothing is cached, so a right ends when it is taken.

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::Semaphore;

use crate::types::TOKEN_HEADER;
use crate::{Access, Problem, User};

/// The most TokenReviews at once. Anyone can send a token, and must not be able to flood the API server through us.
const MAX_REVIEWS: usize = 32;

/// Checks callers with TokenReviews and SubjectAccessReviews.
pub(super) struct Authenticator {
    client: Client,
    permits: Semaphore,
}

impl Authenticator {
    pub fn new(client: Client) -> Self {
        Self { client, permits: Semaphore::new(MAX_REVIEWS) }
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<User, Problem> {
        let unauthorized = |why: &str| Problem(StatusCode::UNAUTHORIZED, why.into());
        let Some(token) = bearer_token(headers) else {
            return Err(unauthorized("send a Kubernetes token, as `Authorization: Bearer TOKEN`"));
        };
        let Ok(_permit) = self.permits.try_acquire() else {
            return Err(Problem(StatusCode::TOO_MANY_REQUESTS, "too many calls at once".into()));
        };
        let review = TokenReview {
            spec: TokenReviewSpec { token: Some(token.into()), audiences: None },
            ..TokenReview::default()
        };
        let status = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?.status;
        let user = status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user);
        user.ok_or_else(|| unauthorized("the cluster does not accept this token"))
    }

    pub async fn permits(&self, user: &User, access: Access<'_>) -> Result<bool, Problem> {
        let User { username, uid, groups, extra } = user.clone();
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes(access)),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let status = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?.status;
        Ok(status.is_some_and(|status| status.allowed))
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(TOKEN_HEADER).or_else(|| headers.get(AUTHORIZATION))?;
    value.to_str().ok()?.strip_prefix("Bearer ").filter(|token| !token.is_empty())
}

fn attributes(access: Access<'_>) -> ResourceAttributes {
    let (resource, subresource) = access.resource.split_once('/').unwrap_or((access.resource, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    ResourceAttributes {
        verb: Some(access.verb.into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        namespace: Some(access.namespace.into()),
        name: access.name.map(str::to_owned),
        ..ResourceAttributes::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_is_split_into_its_name_group_and_subresource() {
        let split = |resource| {
            let it = attributes(Access { verb: "get", resource, namespace: "shop", name: None });
            [it.resource, it.group, it.subresource].map(Option::unwrap)
        };
        assert_eq!(split("functions.fission.io/invoke"), ["functions", "fission.io", "invoke"]);
        assert_eq!(split("pods/log"), ["pods", "", "log"]);
    }
}
