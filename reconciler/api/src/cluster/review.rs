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

/// Anyone can send a token, and must not be able to flood the API server through us.
const MAX_REVIEWS: usize = 32;

pub(super) struct Reviews {
    client: Client,
    places: Semaphore,
}

impl Reviews {
    pub fn new(client: Client) -> Self {
        Self { client, places: Semaphore::new(MAX_REVIEWS) }
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<User, Problem> {
        let refused = |why: &str| Problem(StatusCode::UNAUTHORIZED, why.into());
        let given = headers.get(TOKEN_HEADER).or_else(|| headers.get(AUTHORIZATION));
        let token =
            given.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")).filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| refused("send a Kubernetes token, as `Authorization: Bearer TOKEN`"))?;
        let _place = self
            .places
            .try_acquire()
            .map_err(|_| Problem(StatusCode::TOO_MANY_REQUESTS, "too many calls at once".into()))?;
        let review = TokenReview {
            spec: TokenReviewSpec { token: Some(token.into()), audiences: None },
            ..TokenReview::default()
        };
        let status = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?.status;
        let user = status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user);
        user.ok_or_else(|| refused("the cluster does not accept this token"))
    }

    pub async fn permits(&self, user: &User, access: Access<'_>) -> Result<bool, Problem> {
        let (resource, subresource) = access.resource.split_once('/').unwrap_or((access.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let [verb, group, resource, subresource, namespace] =
            [access.verb, group, resource, subresource, access.namespace].map(|text| Some(text.to_owned()));
        let name = access.name.map(str::to_owned);
        let attributes =
            ResourceAttributes { verb, group, resource, subresource, namespace, name, ..Default::default() };
        let User { username, uid, groups, extra } = user.clone();
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        Ok(Api::all(self.client.clone())
            .create(&PostParams::default(), &review)
            .await?
            .status
            .is_some_and(|it| it.allowed))
    }
}
