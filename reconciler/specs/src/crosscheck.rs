//! What only shows between objects: references and route conflicts.

use std::collections::{BTreeMap, BTreeSet};

use meitner_crds::bundle::config_map_names;
use meitner_crds::validate::escape;
use meitner_crds::{Environment, ExecutorType, FunctionReference, ReferenceKind, queue};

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
    for Object { object: trigger, document } in &objects.message_queue_triggers {
        let kind = trigger.spec.message_queue_type.as_str();
        if !queue::TYPES.contains(&kind) {
            report.push(Problem::warning(queue::unsupported(kind)).at(document.at("/spec/messageQueueType")));
        }
    }
    canaries(objects, report);
}

fn canaries(objects: &Objects<'_>, report: &mut Report) {
    for Object { object: canary, document } in &objects.canary_configs {
        let spec = &canary.spec;
        let Some(trigger) = objects.http_triggers.iter().find(|trigger| trigger.document.name() == spec.trigger) else {
            let message = format!("HTTPTrigger {:?} is not in the specs, so the cluster must have it", spec.trigger);
            let problem = Problem::warning(message).at(document.at("/spec/trigger"));
            report.push(problem.maybe_hint(objects.nearest(Kind::HttpTrigger, &spec.trigger)));
            continue;
        };
        for (field, name) in [("/spec/newfunction", &spec.newfunction), ("/spec/oldfunction", &spec.oldfunction)] {
            if !trigger.object.spec.functionref.functionweights.contains_key(name) {
                let problem = Problem::warning(format!("HTTPTrigger {:?} gives {name:?} no weight", spec.trigger));
                report.push(problem.at(document.at(field)).hint("list both functions in its functionweights"));
            }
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
        let environment = objects.environments.iter().find(|it| it.document.name() == function.spec.environment.name);
        let only_builds = |it: &Environment| it.spec.runtime_image().is_none() && !it.spec.builder.image.is_empty();
        if environment.is_some_and(|it| only_builds(&it.object)) && !function.spec.is_wasm() {
            let problem = Problem::error("this Environment has no runtime image, so it only builds wasm functions");
            report.push(problem.at(document.at("/spec/environment/name")).hint("set its spec.runtime.image"));
        }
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
