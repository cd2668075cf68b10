//! What code that was written for Fission's state API expects in its pod: two variables and a file.
//!
//! That API is under `MEITNER_URL`, where a [grant](crate::calls::Grant) says who calls. So the file's token is no secret.

use std::collections::BTreeMap;

use serde_json::json;

use crate::claim::Blob;

const TOKEN_FILE: &str = ".fission-state-token";

/// The variables of a function whose `MEITNER_URL` is `url`, and whose [`files`] are in `directory`.
pub fn variables(url: &str, directory: &str) -> [(String, String); 2] {
    [
        ("FISSION_STATE_URL".to_owned(), url.to_owned()),
        ("FISSION_STATE_TOKEN_PATH".to_owned(), format!("{directory}/{TOKEN_FILE}")),
    ]
}

/// The file that those variables name, by its name.
pub fn files(namespace: &str, keyspace: &str) -> BTreeMap<String, Blob> {
    let token = json!({"namespace": namespace, "keyspace": keyspace, "token": "not-needed"});
    BTreeMap::from([(TOKEN_FILE.to_owned(), Blob::from(token.to_string()))])
}
