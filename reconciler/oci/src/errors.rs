//! Tells a registry's outage from its refusal. No I/O.
//!
//! Only the messages of a registry's own form of error are quoted. Any other answer may come from a server that the
//! tenant could not read itself.

use meitner_wire::image::{Fault, TransferError};
use oci_client::errors::{OciDistributionError as Error, OciError, OciErrorCode as Code};

const MAX_QUOTED_CHARS: usize = 200;
/// The client drops the status of a token server's answer, so these words tell a refusal from an outage.
const WORDS_OF_REFUSAL: [&str; 5] = ["unauthorized", "denied", "forbidden", "incorrect", "invalid"];

pub(crate) fn explain(error: Error) -> TransferError {
    match error {
        Error::RequestError(error) => unreachable(&error.without_url()),
        Error::IoError(error) => error.into(),
        Error::UnauthorizedError { .. } => of_status(401),
        Error::ServerError { code, .. } => of_status(code),
        Error::RegistryError { envelope, .. } => envelope.errors.first().map_or_else(|| of_status(400), of_answer),
        Error::AuthenticationFailure(answer) => {
            let answer = answer.to_lowercase();
            if WORDS_OF_REFUSAL.iter().any(|word| answer.contains(word)) {
                of_status(401)
            } else {
                TransferError::unavailable("the registry's token server gave no token")
            }
        }
        Error::RegistryTokenDecodeError(_) => TransferError::unavailable("the registry's token server gave no token"),
        Error::DigestError(error) => TransferError::invalid(format!("its manifest does not match its digest: {error}")),
        Error::VersionedParsingError(_) => TransferError::unavailable("the registry's answer is not a manifest"),
        Error::ManifestParsingError(_) => TransferError::invalid("its manifest is not that of an image"),
        other => TransferError::invalid(quote(&other.to_string())),
    }
}

/// Describes an error of the connection by its last cause, as the first ones say little.
pub(crate) fn unreachable(error: &(dyn std::error::Error + 'static)) -> TransferError {
    let cause = meitner_wire::cause::root_cause(error);
    TransferError::unavailable(format!("cannot reach the registry: {cause}"))
}

fn of_status(status: u16) -> TransferError {
    match status {
        401 | 403 => TransferError::new(Fault::Denied, "the registry denies access, or has no such repository"),
        404 => TransferError::new(Fault::Missing, "the registry does not have it"),
        408 | 429 | 500.. => TransferError::unavailable(format!("the registry answered {status}")),
        _ => TransferError::invalid(format!("the registry answered {status}")),
    }
}

fn of_answer(error: &OciError) -> TransferError {
    let status = match error.code {
        Code::Unauthorized | Code::Denied => 403,
        Code::ManifestUnknown | Code::NameUnknown | Code::BlobUnknown | Code::NotFound => 404,
        Code::Toomanyrequests => 429,
        _ => 400,
    };
    let TransferError { fault, message } = of_status(status);
    TransferError::new(fault, format!("{message} ({})", quote(&error.message)))
}

fn quote(text: &str) -> String {
    text.chars().filter(|it| !it.is_control()).take(MAX_QUOTED_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn an_outage_is_told_from_a_refusal() {
        let status = |code| Error::ServerError { code, url: String::new(), message: "a private page".into() };
        let answer = |code: &str| Error::RegistryError {
            envelope: from_value(json!({"errors": [{"code": code, "message": "why"}]})).unwrap(),
            url: String::new(),
        };
        for (error, fault) in [
            (status(503), Fault::Unavailable),
            (status(429), Fault::Unavailable),
            (answer("TOOMANYREQUESTS"), Fault::Unavailable),
            (Error::AuthenticationFailure("a private page: Bad Gateway".into()), Fault::Unavailable),
            (Error::AuthenticationFailure("incorrect username or password".into()), Fault::Denied),
            (status(403), Fault::Denied),
            (answer("DENIED"), Fault::Denied),
            (answer("MANIFEST_UNKNOWN"), Fault::Missing),
            (answer("NAME_INVALID"), Fault::Invalid),
        ] {
            let explained = explain(error);
            assert_eq!(explained.fault, fault, "{explained}");
            assert!(!explained.message.contains("private"), "{explained}");
        }
    }
}
