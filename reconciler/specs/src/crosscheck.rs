//! What only shows between objects: references and route conflicts.

use std::collections::{BTreeMap, BTreeSet};

use meitner_crds::bundle::config_map_names;
use meitner_crds::validate::escape;
use meitner_crds::{ExecutorType, FunctionReference, ReferenceKind};

use crate::Problem;
use crate::document::Document;
use crate::kind::Kind;
use crate::objects::{Object, Objects};
use crate::problem::Report;

pub(crate) fn check(objects: &Objects<'_>, report: &mut Report) {
    functions(objects, report);
    routes(objects, report);
    let http = objects.http_triggers.iter().map(|it| (it.document, &it.object.spec.functionref));
    let timers = objects.time_triggers.iter().map(|it| (it.document, &it.object.spec.functionref));
    let queues = objects.message_queue_triggers.iter().map(|it| (it.document, &it.object.spec.functionref));
    let watches = objects.watch_triggers.iter().map(|it| (it.document, &it.object.spec.functionref));
    for (document, reference) in http.chain(timers).chain(queues).chain(watches) {
        callees(objects, document, reference, report);
    }
    for kind in [Kind::TimeTrigger, Kind::MessageQueueTrigger, Kind::WatchTrigger, Kind::CanaryConfig] {
        for document in objects.all(kind) {
            let message = format!("a {} is applied, but this version of Meitner does not run it", kind.name());
            report.push(Problem::warning(message).at(document.at("/kind")));
        }
    }
}

fn functions(objects: &Objects<'_>, report: &mut Report) {
    let mut unknown = BTreeSet::new();
    for Object { object: function, document } in &objects.functions {
        let mut expect = |kind: Kind, name: &str, pointer: &str| {
            if !name.is_empty() && objects.declared(kind, name).is_none() && unknown.insert((kind, name.to_owned())) {
                let message = format!("{} {name:?} is not in the specs, so the cluster must have it", kind.name());
                report.push(Problem::warning(message).at(document.at(pointer)).maybe_hint(objects.nearest(kind, name)));
            }
        };
        if function.spec.executor() != ExecutorType::Container {
            expect(Kind::Environment, &function.spec.environment.name, "/spec/environment/name");
        }
        config_map_names(function, None).into_iter().for_each(|name| expect(Kind::ConfigMap, name, "/spec/configmaps"));
        for field in function.spec.ignored_fields() {
            let message = format!("{field} has no effect on this {} function", function.spec.executor());
            report.push(Problem::warning(message).at(document.at_key(&format!("/spec/{field}"))));
        }
    }
}

fn callees(objects: &Objects<'_>, trigger: &Document, reference: &FunctionReference, report: &mut Report) {
    for name in reference.names() {
        if !name.is_empty() && objects.declared(Kind::Function, name).is_none() {
            let at = match reference.kind {
                ReferenceKind::Name => trigger.at("/spec/functionref/name"),
                ReferenceKind::Weights => {
                    trigger.at_key(&format!("/spec/functionref/functionweights/{}", escape(name)))
                }
            };
            let problem = Problem::error(format!("Function {name:?} is not in the specs")).at(at);
            report.push(
                problem.hint("declare it, or remove this trigger").maybe_hint(objects.nearest(Kind::Function, name)),
            );
        }
    }
}

fn routes(objects: &Objects<'_>, report: &mut Report) {
    let mut claimed: BTreeMap<String, &Document> = BTreeMap::new();
    for Object { object: trigger, document } in &objects.http_triggers {
        let Ok(route) = trigger.spec.route() else { continue };
        let at = |document: &Document| {
            document.at(if document.text("/spec/prefix").is_empty() { "/spec/relativeurl" } else { "/spec/prefix" })
        };
        if route.methods.is_empty() && !document.broken {
            let problem = Problem::warning("this route has no method, so it matches no request");
            report.push(problem.at(at(document)).hint("add `methods: [GET]`"));
        }
        let rivals: Vec<_> =
            route.claims().filter_map(|claim| Some((claimed.insert(claim.clone(), document)?, claim))).collect();
        if let Some((rival, claim)) = rivals.first() {
            let message = format!("HTTPTriggers {:?} and {:?} both claim {claim}", rival.name(), document.name());
            let hint = "give one of them another path, host or method";
            report.push(Problem::error(message).at(at(document)).and_at(at(rival)).hint(hint));
        }
    }
}
