//! The logs of functions and of builds, as streams of lines.

mod build;
mod function;

use super::state::Cluster;
use crate::operation::{Content, Operation, Parameter};
use crate::routes::Routes;

const FOLLOW: Parameter = Parameter { name: "follow", kind: "boolean", description: "Go on as lines are written." };
const TAIL: Parameter = Parameter {
    name: "tail",
    kind: "integer",
    description: "Begin with this many of each pod's last lines. Default: 1000.",
};
const PREVIEW: Parameter = Parameter {
    name: "preview",
    kind: "string",
    description: "The name of a Preview in the namespace, whose function is read in place of production's.",
};

pub(super) fn add(routes: Routes<Cluster>) -> Routes<Cluster> {
    let function_log = Operation::new(
        "functionLog",
        "GET /namespaces/{namespace}/functions/{name}/log",
        "get pods/log",
        "The output of a Function's pods, and the last of those that are gone",
    );
    let build_log = Operation::new(
        "buildLog",
        "GET /namespaces/{namespace}/packages/{name}/log",
        "get packages.fission.io",
        "A Package's build log",
    );
    routes
        .add(function::handle, function_log.query(&[FOLLOW, TAIL, PREVIEW]).returns(Content::Lines))
        .add(build::handle, build_log.query(&[FOLLOW]).returns(Content::Lines))
}
