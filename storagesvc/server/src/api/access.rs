//! Who is asking, and what they may touch.

use std::time::SystemTime;

use axum::http::request::Parts;
use meitner_storage_client::ArchiveId;
use meitner_wire::auth::{Caller, Keyring, NAMESPACE_HEADER, Service, Signature};
use meitner_wire::digest::sha256;

use super::error::ApiError;
use crate::StoreError;

/// Checks signatures and grants. Without a keyring, callers are taken at their word.
pub(super) struct Authenticator(pub Option<Keyring>);

/// What is known of an uploader before the body has been read.
pub(super) enum Uploader<'a> {
    Known(Caller),
    /// Fission's signature covers the body, so it proves nothing until the last byte.
    Unverified(&'a Keyring, Signature),
}

impl Authenticator {
    /// Says who sent a request that has no body.
    pub fn caller(&self, request: &Parts) -> Result<Caller, ApiError> {
        self.signer(request)?.verify(request, &sha256(""))
    }

    /// Says as much of an uploader as the head of the request tells.
    pub fn uploader(&self, request: &Parts) -> Result<Uploader<'_>, ApiError> {
        let (Some(keyring), Some(grant)) = (&self.0, query_value(request, "grant")) else {
            return self.signer(request);
        };
        let namespace = keyring.verify_upload_grant(&grant, SystemTime::now())?;
        Ok(Uploader::Known(Caller::Namespace(namespace.to_owned())))
    }

    /// The archive that the request names. Another namespace's looks as if it were not there.
    pub fn readable(&self, request: &Parts) -> Result<ArchiveId, ApiError> {
        if let (Some(keyring), Some(grant)) = (&self.0, query_value(request, "grant")) {
            let id = named_archive(request)?;
            keyring.verify_download_grant(&grant, &id.to_string())?;
            return Ok(id);
        }
        match (self.caller(request)?, named_archive(request)?) {
            (Caller::Namespace(namespace), id) if !id.readable_by(&namespace) => Err(StoreError::NotFound(id).into()),
            (_, id) => Ok(id),
        }
    }

    /// The archive that the request would delete. A namespace may read what belongs to nobody, but not delete it.
    pub fn deletable(&self, request: &Parts) -> Result<ArchiveId, ApiError> {
        let caller = self.caller(request)?;
        let id = named_archive(request).map_err(|error| ApiError::Invalid(error.to_string()))?;
        match caller {
            Caller::Namespace(namespace) if id.namespace() != Some(&namespace) => Err(StoreError::NotFound(id).into()),
            _ => Ok(id),
        }
    }

    /// Says as much of a caller as its signature tells before the body. No grant counts.
    pub fn signer(&self, request: &Parts) -> Result<Uploader<'_>, ApiError> {
        if let Some(keyring) = &self.0 {
            return Ok(Uploader::Unverified(keyring, Signature::from_headers(&request.headers, SystemTime::now())?));
        }
        let namespace = request.headers.get(NAMESPACE_HEADER).and_then(|value| value.to_str().ok());
        Ok(Uploader::Known(namespace.map_or(Caller::Platform, |namespace| Caller::Namespace(namespace.to_owned()))))
    }
}

impl Uploader<'_> {
    /// Says who the uploader is, now that the body's digest is known.
    pub fn verify(self, request: &Parts, body_sha256: &str) -> Result<Caller, ApiError> {
        match self {
            Self::Known(caller) => Ok(caller),
            Self::Unverified(keyring, signature) => {
                let target = request.uri.path_and_query().map_or("", |target| target.as_str());
                Ok(signature.verify(keyring, Service::Storage, &request.method, target, body_sha256)?)
            }
        }
    }
}

pub(super) fn query_value(request: &Parts, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri.query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

fn named_archive(request: &Parts) -> Result<ArchiveId, ApiError> {
    let id = query_value(request, "id").filter(|id| !id.is_empty());
    let id = id.ok_or_else(|| ApiError::Invalid("the query parameter `id` is missing".into()))?;
    id.parse().map_err(|_| ApiError::NoSuchId)
}
