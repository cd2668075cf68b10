//! Checks that a webhook comes from the forge. The payload is not read: a delivery is only a hint to fetch.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use jiff::Timestamp;
use ring::hmac;

/// How far a signed timestamp may be from our clock, as Standard Webhooks advises.
const MAX_SKEW_SECONDS: u64 = 300;

/// The scheme by which a delivery is signed.
///
/// Configuration chooses it, never the request: otherwise a caller could pick the weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forge {
    /// GitHub's.
    GitHub,
    /// GitLab's plain token, or its signing token.
    GitLab,
    /// That of Gitea and Forgejo.
    Gitea,
    /// That of Bitbucket Cloud and Data Center.
    Bitbucket,
}

/// What a delivery is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A branch or a tag was made, moved or deleted.
    Push,
    /// A pull request was opened, changed or closed.
    PullRequest,
    /// The forge tests the webhook.
    Ping,
    /// Anything else. Answer it with success too, since GitLab turns off a hook that keeps failing.
    Other,
}

/// Why a delivery is not taken to be the forge's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// There is no secret to check it with.
    #[error("no webhook secret is set")]
    NoSecret,
    /// It lacks this header.
    #[error("the request has no {0} header; set the webhook's secret in the forge")]
    MissingHeader(&'static str),
    /// Its signature or token is wrong.
    #[error("the signature does not match; check the webhook's secret, and that its content type is JSON")]
    Mismatch,
    /// It is signed for another time.
    #[error("the signature's timestamp is more than 5 minutes from now")]
    Stale,
}

/// Verifies a delivery's raw `body`, in constant time, and says what it is about.
pub fn verify(forge: Forge, headers: &HeaderMap, body: &[u8], secret: &[u8], now: Timestamp) -> Result<Event, Refusal> {
    let secret = secret.trim_ascii_end();
    if secret.is_empty() {
        return Err(Refusal::NoSecret);
    }
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).ok_or(Refusal::MissingHeader(name));
    let signed = |signature: &str, prefix| {
        let tag = signature.strip_prefix(prefix).and_then(|digits| hex::decode(digits).ok());
        hmac::verify(&key(secret), body, &tag.unwrap_or_default()).map_err(|_| Refusal::Mismatch)
    };
    let event = match forge {
        Forge::GitHub => {
            signed(header("X-Hub-Signature-256")?, "sha256=")?;
            header("X-GitHub-Event")
        }
        Forge::Gitea => {
            signed(header("X-Forgejo-Signature").or_else(|_| header("X-Gitea-Signature"))?, "")?;
            header("X-Forgejo-Event").or_else(|_| header("X-Gitea-Event"))
        }
        Forge::Bitbucket => {
            signed(header("X-Hub-Signature")?, "sha256=")?;
            header("X-Event-Key")
        }
        Forge::GitLab => {
            match secret.strip_prefix(b"whsec_").and_then(|encoded| STANDARD.decode(encoded).ok()) {
                Some(signing_key) if !signing_key.is_empty() => {
                    let id = header("webhook-id")?;
                    let timestamp = header("webhook-timestamp")?;
                    standard_webhook(&signing_key, id, timestamp, header("webhook-signature")?, body, now)?;
                }
                // Comparing by way of a MAC takes the same time wherever the two differ.
                _ => hmac::verify(
                    &key(secret),
                    header("X-Gitlab-Token")?.as_bytes(),
                    hmac::sign(&key(secret), secret).as_ref(),
                )
                .map_err(|_| Refusal::Mismatch)?,
            }
            header("X-Gitlab-Event")
        }
    };
    Ok(classify(event.unwrap_or_default()))
}

fn standard_webhook(
    secret: &[u8],
    id: &str,
    timestamp: &str,
    signatures: &str,
    body: &[u8],
    now: Timestamp,
) -> Result<(), Refusal> {
    let message = [id.as_bytes(), b".", timestamp.as_bytes(), b".", body].concat();
    // Several signatures come while a secret is being rotated. Each costs a pass over the body.
    let mut tags = signatures.split(' ').filter_map(|it| STANDARD.decode(it.strip_prefix("v1,")?).ok()).take(4);
    if !tags.any(|tag| hmac::verify(&key(secret), &message, &tag).is_ok()) {
        return Err(Refusal::Mismatch);
    }
    match timestamp.parse::<i64>() {
        Ok(sent) if sent.abs_diff(now.as_second()) <= MAX_SKEW_SECONDS => Ok(()),
        _ => Err(Refusal::Stale),
    }
}

fn key(secret: &[u8]) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret)
}

fn classify(event: &str) -> Event {
    match event {
        "push" | "create" | "delete" | "Push Hook" | "Tag Push Hook" | "repo:push" | "repo:refs_changed" => Event::Push,
        "pull_request" | "Merge Request Hook" => Event::PullRequest,
        _ if event.starts_with("pullrequest:") || event.starts_with("pr:") => Event::PullRequest,
        "ping" | "diagnostics:ping" => Event::Ping,
        _ => Event::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example in GitHub's documentation.
    const SECRET: &[u8] = b"It's a Secret to Everybody";
    const BODY: &[u8] = b"Hello, World!";
    const MAC: &str = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    const NOW: Timestamp = Timestamp::constant(1_614_265_330, 0);

    fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    #[test]
    fn each_forge_signs_in_its_own_header() {
        let prefixed = format!("sha256={MAC}");
        for (forge, signature, event) in [
            (Forge::GitHub, ("x-hub-signature-256", prefixed.as_str()), ("x-github-event", "push")),
            (Forge::Gitea, ("x-gitea-signature", MAC), ("x-gitea-event", "push")),
            (Forge::Gitea, ("x-forgejo-signature", MAC), ("x-forgejo-event", "create")),
            (Forge::Bitbucket, ("x-hub-signature", &prefixed), ("x-event-key", "repo:push")),
            (Forge::Bitbucket, ("x-hub-signature", &prefixed), ("x-event-key", "repo:refs_changed")),
        ] {
            let good = headers(&[signature, event]);
            assert_eq!(verify(forge, &good, BODY, SECRET, NOW), Ok(Event::Push));
            assert_eq!(verify(forge, &good, b"Hello, World?", SECRET, NOW), Err(Refusal::Mismatch));
            assert_eq!(verify(forge, &good, BODY, b"another", NOW), Err(Refusal::Mismatch));
            assert_eq!(verify(forge, &good, BODY, b"\n", NOW), Err(Refusal::NoSecret));
            assert_eq!(verify(forge, &headers(&[(signature.0, "")]), BODY, SECRET, NOW), Err(Refusal::Mismatch));
            assert!(matches!(verify(forge, &headers(&[event]), BODY, SECRET, NOW), Err(Refusal::MissingHeader(_))));
            assert_eq!(verify(forge, &headers(&[signature]), BODY, SECRET, NOW), Ok(Event::Other));
        }
    }

    #[test]
    fn gitlab_sends_a_plain_token() {
        let request = headers(&[("x-gitlab-token", "s3cret"), ("x-gitlab-event", "Merge Request Hook")]);
        assert_eq!(verify(Forge::GitLab, &request, BODY, b"s3cret\n", NOW), Ok(Event::PullRequest));
        assert_eq!(verify(Forge::GitLab, &request, BODY, b"s3cre", NOW), Err(Refusal::Mismatch));
        assert!(verify(Forge::GitHub, &request, BODY, b"s3cret", NOW).is_err());
    }

    /// The test vector of Standard Webhooks.
    #[test]
    fn gitlab_signs_with_a_signing_token() {
        let (secret, body) = ("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", br#"{"test": 2432232314}"#);
        let request = headers(&[
            ("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"),
            ("webhook-timestamp", "1614265330"),
            ("webhook-signature", "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="),
            ("x-gitlab-event", "Tag Push Hook"),
        ]);
        let check =
            |request: &HeaderMap, body: &[u8], now| verify(Forge::GitLab, request, body, secret.as_bytes(), now);
        assert_eq!(check(&request, body, NOW), Ok(Event::Push));
        assert_eq!(check(&request, b"{}", NOW), Err(Refusal::Mismatch));
        assert_eq!(check(&request, body, NOW + jiff::SignedDuration::from_secs(301)), Err(Refusal::Stale));
        assert!(check(&headers(&[("x-gitlab-token", secret)]), body, NOW).is_err());
    }
}
