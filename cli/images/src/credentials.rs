//! Logins for registries, as `docker login` leaves them.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde_json::Value;

/// The user with whom Azure's registries take the identity token of `az acr login` as a password.
const IDENTITY_USER: &str = "00000000-0000-0000-0000-000000000000";
/// What a credential helper gives as the user, if its secret is an identity token.
const HELPERS_IDENTITY_USER: &str = "<token>";

/// Finds the login for an image's registry, in Docker's config.json or from a credential helper.
pub fn login(image: &Reference) -> anyhow::Result<RegistryAuth> {
    let directory =
        std::env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let Some(Ok(text)) = directory.map(|directory| std::fs::read(directory.join("config.json"))) else {
        return Ok(RegistryAuth::Anonymous);
    };
    let config: Value = serde_json::from_slice(&text).context("Docker's config.json is not valid")?;
    let host = image.resolve_registry();
    // A key is a host, or a URL.
    let is_its = |key: &str| key.rsplit("://").next().and_then(|rest| rest.split('/').next()) == Some(host);
    let entry = config["auths"].as_object().into_iter().flatten().find(|(key, _)| is_its(key));
    if let Some(token) = entry.and_then(|(_, entry)| entry["identitytoken"].as_str()) {
        return Ok(RegistryAuth::Basic(IDENTITY_USER.into(), token.into()));
    }
    if let Some(encoded) = entry.and_then(|(_, entry)| entry["auth"].as_str()) {
        let login = String::from_utf8(BASE64_STANDARD.decode(encoded)?)?;
        let (user, password) = login.split_once(':').context("a login in Docker's config.json has no password")?;
        return Ok(RegistryAuth::Basic(user.into(), password.into()));
    }
    let helper = config["credHelpers"][host].as_str().or(entry.and(config["credsStore"].as_str()));
    helper.map_or(Ok(RegistryAuth::Anonymous), |helper| ask_helper(helper, entry.map_or(host, |(key, _)| key)))
}

fn ask_helper(helper: &str, server: &str) -> anyhow::Result<RegistryAuth> {
    let program = format!("docker-credential-{helper}");
    let child = Command::new(&program).arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot run {program}"))?;
    if let Some(mut input) = child.stdin.take() {
        // A helper may answer and exit without reading, so only its answer decides.
        input.write_all(server.as_bytes()).ok();
    }
    let answer: Value = serde_json::from_slice(&child.wait_with_output()?.stdout).unwrap_or_default();
    let (user, secret) = answer["Username"]
        .as_str()
        .zip(answer["Secret"].as_str())
        .with_context(|| format!("{program} has no login for {server}"))?;
    let user = if user == HELPERS_IDENTITY_USER { IDENTITY_USER } else { user };
    Ok(RegistryAuth::Basic(user.into(), secret.into()))
}
