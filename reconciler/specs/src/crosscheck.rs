//! What only shows in typed objects: references between them, and fields that have no effect.

use std::collections::BTreeSet;

use meitner_crds::bundle::config_map_names;
use meitner_crds::validate::escape;
use meitner_crds::{Environment, ExecutorType, Function, Kind, Member, queue};
use serde_json::json;

use crate::Problem;
use crate::document::Document;
use crate::objects::{Object, Objects, is_short_form};
use crate::problem::Report;

/// Reports on all the objects of a commit.
pub(crate) fn check(objects: &Objects<'_>, report: &mut Report) {
    functions(objects, report);
    ignored_fields(objects, report);
    calls(objects, report);
    starts(objects, report);
    for Object { object: trigger, document } in objects.message_queue_triggers() {
        let kind = trigger.spec.message_queue_type.as_str();
        if !queue::is_supported(kind) {
            report.push(Problem::warning(queue::unsupported(kind)).at(document.at("/spec/messageQueueType")));
        }
    }
    canaries(objects, report);
}

/// Warns of each canary whose route is missing, or does not weigh its two functions.
fn canaries(objects: &Objects<'_>, report: &mut Report) {
    for Object { object: canary, document } in objects.canary_configs() {
        let spec = &canary.spec;
        let Some(trigger) = objects.http_triggers().find(|trigger| trigger.document.name() == spec.trigger) else {
            let message = format!("HTTPTrigger {:?} is not in the specs, so the cluster must have it", spec.trigger);
            let problem = Problem::warning(message).at(document.at("/spec/trigger"));
            report.push(problem.maybe_hint(objects.nearest(Kind::HTTPTrigger, &spec.trigger)));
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

/// Checks what each function says of its Environment and ConfigMaps.
fn functions(objects: &Objects<'_>, report: &mut Report) {
    let mut unknown = BTreeSet::new();
    for Object { object: function, document } in objects.functions() {
        let mut expect = |kind: Kind, name: &str, pointer: &str| {
            if !name.is_empty() && objects.declared(kind, name).is_none() && unknown.insert((kind, name.to_owned())) {
                let message = format!("{} {name:?} is not in the specs, so the cluster must have it", kind.name());
                report.push(Problem::warning(message).at(document.at(pointer)).maybe_hint(objects.nearest(kind, name)));
            }
        };
        if function.spec.executor() != ExecutorType::Container {
            expect(Kind::Environment, &function.spec.environment.name, "/spec/environment/name");
        }
        for name in config_map_names(function, None) {
            expect(Kind::ConfigMap, name, "/spec/configmaps");
        }
        let environment = objects.environments().find(|it| it.document.name() == function.spec.environment.name);
        let only_builds = |it: &Environment| it.spec.runtime_image().is_none() && !it.spec.builder.image.is_empty();
        if environment.as_ref().is_some_and(|it| only_builds(it.object)) && !function.spec.is_hosted() {
            let problem = Problem::error("this Environment has no runtime image, so it only builds wasm functions");
            report.push(problem.at(document.at("/spec/environment/name")).hint("set its spec.runtime.image"));
        }
        if function.spec.scales_by_cpu() && !names_cpu(function, environment.map(|it| it.object)) {
            let problem = Problem::warning("it requests no CPU, so it cannot scale up to MaxScale");
            let problem = problem.at(document.at_key("/spec/InvokeStrategy/ExecutionStrategy/MaxScale"));
            report.push(problem.hint("set resources.requests.cpu, unless the namespace's LimitRange has a default"));
        }
    }
}

/// Whether a function or its Environment gives any container a request or a limit of CPU.
fn names_cpu(function: &Function, environment: Option<&Environment>) -> bool {
    let mut amounts = vec![json!(function.spec.resources)];
    let mut pods = vec![&function.spec.podspec];
    if let Some(Environment { spec, .. }) = environment {
        amounts.extend([json!(spec.resources), json!(spec.runtime.container)["resources"].take()]);
        pods.push(&spec.runtime.podspec);
    }
    let containers = pods.iter().filter_map(|pod| pod.0.get("containers")?.as_array()).flatten();
    amounts.extend(containers.map(|container| container["resources"].clone()));
    let mut cpus = amounts.iter().flat_map(|it| [&it["requests"]["cpu"], &it["limits"]["cpu"]]);
    // The `fission` CLI writes a zero for what it was not given.
    cpus.any(|cpu| !cpu.is_null() && *cpu != "0" && *cpu != 0)
}

/// Refuses each call to a function that the specs do not declare.
fn calls(objects: &Objects<'_>, report: &mut Report) {
    for Object { object, document } in objects.members() {
        for call in object.calls() {
            let name = call.function;
            if name.is_empty() || objects.declared(Kind::Function, name).is_some() {
                continue;
            }
            let at = if call.is_key { document.at_key(&call.pointer) } else { document.at(&call.pointer) };
            let problem = Problem::error(format!("Function {name:?} is not in the specs")).at(at);
            let problem = problem.hint(format!("declare it, or remove this {}", referrer(object)));
            report.push(problem.maybe_hint(objects.nearest(Kind::Function, name)));
        }
    }
}

/// Refuses each start of a Workflow that the specs do not declare.
fn starts(objects: &Objects<'_>, report: &mut Report) {
    for Object { object, document } in objects.members() {
        for start in object.starts() {
            let name = start.workflow;
            if name.is_empty() || objects.declared(Kind::Workflow, name).is_some() {
                continue;
            }
            let problem =
                Problem::error(format!("Workflow {name:?} is not in the specs")).at(document.at(&start.pointer));
            let problem = problem.hint(format!("declare it, or remove this {}", referrer(object)));
            report.push(problem.maybe_hint(objects.nearest(Kind::Workflow, name)));
        }
    }
}

/// What in an object names a function or a Workflow, in a word.
fn referrer(object: Member<'_>) -> &'static str {
    match object.typed_kind() {
        Kind::Function => "destination",
        Kind::Workflow => "Task",
        Kind::WorkflowRun => "run",
        _ => "trigger",
    }
}

/// Warns of each field that is accepted and has no effect.
fn ignored_fields(objects: &Objects<'_>, report: &mut Report) {
    let mut warn = |document: &Document, subject: &str, fields: Vec<&str>| {
        for field in fields {
            let problem = Problem::warning(format!("{field} has no effect on this {subject}"));
            report.push(problem.at(document.at_key(&format!("/spec/{}", field.replace('.', "/")))));
        }
    };
    for Object { object, document } in objects.members() {
        if let Member::Function(function) = object {
            let mut fields = [object.ignored_fields(), removed_fields(function, document)].concat();
            let spec = &function.spec;
            // These have been refused already.
            let invalid = spec.invalid_settings();
            fields.retain(|field| !invalid.contains(field));
            let subject = if spec.is_static() { "static site".into() } else { format!("{} function", spec.executor()) };
            warn(document, &subject, fields);
        } else {
            warn(document, object.kind(), object.ignored_fields());
        }
    }
    for Object { object: package, document } in &objects.packages {
        warn(document, "Package", package.spec.ignored_fields());
    }
    for Object { object: environment, document } in objects.environments() {
        for name in environment.ignored_annotations() {
            let problem = Problem::warning(format!("the annotation {name} is not passed on to pods"));
            let problem = problem.at(document.at_key(&format!("/metadata/annotations/{}", escape(name))));
            report.push(problem.hint("it could give them more of the node, the network or the cloud account"));
        }
    }
    for Object { object: trigger, document } in objects.http_triggers() {
        for (field, name) in trigger.spec.ignored_annotations() {
            let at = document.at_key(&format!("/spec/{}/{}", field.replace('.', "/"), escape(name)));
            let problem = Problem::warning(format!("the annotation {name} is left out")).at(at);
            report
                .push(problem.hint("it could run code in the ingress controller, or read another namespace's Secret"));
        }
        for (index, message) in trigger.spec.cors_config.iter().flat_map(|cors| cors.origin_problems()) {
            let at = document.at(&format!("/spec/corsConfig/allowOrigins/{index}"));
            report.push(Problem::warning(message).at(at));
        }
    }
}

/// The fields that a container function's document sets, and that the reader has taken out of the typed object.
fn removed_fields(function: &Function, document: &Document) -> Vec<&'static str> {
    let mut fields = Vec::new();
    if function.spec.executor() == ExecutorType::Container {
        if !document.text("/spec/environment/name").is_empty() {
            fields.push("environment");
        }
        if is_short_form(document) || !document.text("/spec/package/packageref/name").is_empty() {
            fields.push("package");
        }
    }
    fields
}
