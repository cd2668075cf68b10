//! Finds the logins for an image in pull Secrets, as the kubelet does. No I/O.

use base64::prelude::{BASE64_STANDARD, Engine};
use meitner_wire::image::TransferError;
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde_json::Value;

use crate::Result;

const DOCKER_HUB: [&str; 3] = ["docker.io", "index.docker.io", "registry-1.docker.io"];

/// The logins that `configs` hold for an image. No other registry's login is ever sent to this one.
pub(crate) fn find(configs: &[String], image: &Reference) -> Result<Vec<RegistryAuth>> {
    let mut logins = Vec::new();
    for config in configs {
        // The parser's message could quote a password.
        let config: Value =
            serde_json::from_str(config).map_err(|_| TransferError::invalid("a pull Secret does not hold JSON"))?;
        // The older `.dockercfg` has no `auths` around its entries.
        let entries = config.get("auths").unwrap_or(&config).as_object().into_iter().flatten();
        logins.extend(entries.filter(|(key, _)| covers(key, image)).filter_map(|(_, entry)| login(entry)));
    }
    Ok(logins)
}

/// A key is a host or a URL. It may begin with `*.`, and may end in the first parts of a repository's name.
fn covers(key: &str, image: &Reference) -> bool {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let registry = image.registry();
    let is_its_host = match host.strip_prefix("*.") {
        Some(domain) => registry.split_once('.').is_some_and(|(_, rest)| rest == domain),
        None => host == registry || (DOCKER_HUB.contains(&host) && DOCKER_HUB.contains(&registry)),
    };
    let path = path.trim_end_matches('/');
    let is_its_path =
        matches!(path, "" | "v1" | "v2") || format!("{}/", image.repository()).starts_with(&format!("{path}/"));
    is_its_host && is_its_path
}

fn login(entry: &Value) -> Option<RegistryAuth> {
    if let Some(encoded) = entry["auth"].as_str().filter(|encoded| !encoded.is_empty()) {
        let login = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let (user, password) = login.split_once(':')?;
        return Some(RegistryAuth::Basic(user.into(), password.into()));
    }
    Some(RegistryAuth::Basic(entry["username"].as_str()?.into(), entry["password"].as_str()?.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        for (key, image, expected) in [
            ("r.test:5000", "r.test:5000/a/b", true),
            ("https://r.test/v2/", "r.test/a", true),
            ("https://index.docker.io/v1/", "team/code", true),
            ("*.r.test", "eu.r.test/a", true),
            ("r.test/team", "r.test/team/a", true),
            ("r.test/team", "r.test/team-two/a", false),
            ("r.test", "r.test:5000/a", false),
            ("r.test", "r.test.other.test/a", false),
            ("*.r.test", "other.test/a", false),
        ] {
            assert_eq!(covers(key, &image.parse().unwrap()), expected, "{key} for {image}");
        }
    }

    #[test]
    fn both_forms_of_secret_are_read() {
        let new =
            json!({"auths": {"r.test": {"auth": BASE64_STANDARD.encode("a:b:c")}, "other.test": {"auth": "eDp5"}}});
        let old = json!({"r.test": {"username": "d", "password": "e"}});
        let found = find(&[new.to_string(), old.to_string()], &"r.test/a".parse().unwrap()).unwrap();
        assert!(found == [RegistryAuth::Basic("a".into(), "b:c".into()), RegistryAuth::Basic("d".into(), "e".into())]);
    }
}
