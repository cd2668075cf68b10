//! What to tell the user of a Release that has just gone live.

use kube::ResourceExt;
use meitner_crds::{Bundle, Environment, HTTPTrigger};
use meitner_specs::changes;

use crate::language;
use crate::message::{Message, RouteLine};

/// The news in `after`, against what the track served `before`. `url` is the track's address.
pub(crate) fn of_switch(before: Option<&Bundle>, after: &Bundle, url: &str) -> Vec<Message> {
    let mut messages = Vec::new();
    if let Some(before) = before {
        messages.push(Message::Changes(changes(before, after).iter().map(ToString::to_string).collect()));
    }
    if cluster_only_triggers(after) > before.map_or(0, cluster_only_triggers) {
        messages.push(Message::TriggersNotRun);
    }
    let told = before.map(substitutions).unwrap_or_default();
    messages.extend(substitutions(after).into_iter().filter(|it| !told.contains(it)).map(Message::Warning));
    if before.is_none_or(|before| before.http_triggers != after.http_triggers) {
        messages.push(Message::Routes(after.http_triggers.iter().filter_map(|it| route_line(it, url)).collect()));
    }
    messages
}

/// A sentence for each Environment whose image is replaced here by one of Meitner's.
fn substitutions(bundle: &Bundle) -> Vec<String> {
    let sentence = |environment: &Environment| {
        let ours = language::substitute(&environment.spec)?;
        let (name, image) = (environment.name_any(), environment.spec.runtime_image()?);
        Some(format!("Environment {name} runs here on Meitner's {ours}, not on {image}, so a cluster may differ"))
    };
    bundle.environments.iter().filter_map(sentence).collect()
}

fn cluster_only_triggers(bundle: &Bundle) -> usize {
    let of_brokers = bundle.message_queue_triggers.iter().filter(|trigger| !trigger.spec.reads_store());
    of_brokers.count() + bundle.watch_triggers.len() + bundle.canary_configs.len()
}

fn route_line(trigger: &HTTPTrigger, url: &str) -> Option<RouteLine> {
    let route = trigger.spec.route().ok()?.to_string();
    let (methods, place) = route.split_once(' ')?;
    let (host, path) = place.split_at(place.find('/')?);
    let reference = &trigger.spec.functionref;
    let functions = match reference.workflow() {
        Some(workflow) => format!("Workflow {workflow}"),
        None => reference.names().join(", "),
    };
    Some(RouteLine {
        methods: methods.to_owned(),
        url: format!("{url}{path}"),
        functions,
        host: if host.is_empty() { None } else { Some(host.to_owned()) },
    })
}
