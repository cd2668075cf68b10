//! The settings of a static site.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ExecutorType, FunctionSpec};
use crate::is_default;
use crate::validate::Violations;

/// The most requests to one site that a host takes at once. More have it loaded into a further host.
pub(super) const REQUESTS_PER_HOST: u32 = 512;
/// The most hosts that load one site.
pub(super) const MAX_HOSTS: u32 = 10;

/// How the files of a static site are served.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StaticSite {
    /// For a single-page app: the file, such as `index.html`, that a browser gets when it opens a path with no file.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: String,
}

/// Checks what a static site says of its executor and its paths.
pub(super) fn check(spec: &FunctionSpec, found: &mut Violations) {
    let Some(site) = &spec.site else { return };
    if spec.executor() != ExecutorType::Poolmgr {
        let message = format!("a static site cannot also be a {} function", spec.executor());
        found.add("/spec/InvokeStrategy/ExecutionStrategy/ExecutorType", message).hint("remove ExecutorType");
    }
    let paths =
        [("/spec/package/functionName", &spec.package.function_name), ("/spec/static/fallback", &site.fallback)];
    for (at, path) in paths {
        if path.split('/').any(|part| part == "..") {
            found.add(at, format!("{path:?} leaves the site")).hint("write a path with no `..`");
        }
    }
}
