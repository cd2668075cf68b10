//! The allow-list for pod specs. What it does not name is refused, so a new Kubernetes field opens nothing.

use serde_json::{Map, Value};

use super::text::is_quantity;
use super::{Violations, escape};

const WHY: &str = "function and build pods get no access to the node or to Kubernetes";

const POD: &str = "containers initContainers volumes securityContext nodeSelector tolerations affinity \
    topologySpreadConstraints imagePullSecrets terminationGracePeriodSeconds dnsPolicy dnsConfig hostAliases \
    priorityClassName runtimeClassName schedulerName enableServiceLinks hostname subdomain restartPolicy os hostUsers";
const CONTAINER: &str = "name image imagePullPolicy command args workingDir ports env envFrom resources volumeMounts \
    livenessProbe readinessProbe startupProbe lifecycle terminationMessagePath terminationMessagePolicy \
    securityContext restartPolicy resizePolicy stdin tty";
const SECURITY: &str = "runAsUser runAsGroup runAsNonRoot fsGroup fsGroupChangePolicy supplementalGroups \
    readOnlyRootFilesystem seccompProfile capabilities";
const VOLUME: &str = "name emptyDir configMap secret persistentVolumeClaim downwardAPI projected image";

/// Checks a pod's spec, which is at the JSON pointer `at`.
pub(crate) fn pod_spec(pod: &Map<String, Value>, at: &str, found: &mut Violations) {
    only(POD, pod, at, found);
    lists_of_objects("containers initContainers volumes imagePullSecrets", pod, at, found);
    security(pod, at, found);
    if pod.get("priorityClassName").and_then(Value::as_str).is_some_and(|name| name.starts_with("system-")) {
        found.add(format!("{at}/priorityClassName"), "a system priority class is not allowed");
    }
    for (at, item) in items(pod, "containers", at).chain(items(pod, "initContainers", at)) {
        container(item, &at, found);
    }
    for (at, volume) in items(pod, "volumes", at) {
        only(VOLUME, volume, &at, found);
        for (at, source) in object(volume, "projected").into_iter().flat_map(|all| items(all, "sources", &at)) {
            only("configMap secret downwardAPI", source, &at.replace("/sources/", "/projected/sources/"), found);
        }
    }
}

/// Checks one container.
pub(crate) fn container(container: &Map<String, Value>, at: &str, found: &mut Violations) {
    only(CONTAINER, container, at, found);
    lists_of_objects("env envFrom ports volumeMounts", container, at, found);
    security(container, at, found);
    if let Some(amounts) = object(container, "resources") {
        resources(amounts, &format!("{at}/resources"), found);
    }
    for (at, port) in items(container, "ports", at) {
        only("name containerPort protocol", port, &at, found);
    }
    // The kubelet makes these calls from the node, so a host would let a pod reach what only the node can.
    let hooks = object(container, "lifecycle").into_iter().flat_map(|hooks| hooks.values());
    let probes = ["livenessProbe", "readinessProbe", "startupProbe"].into_iter().filter_map(|key| container.get(key));
    if hooks.chain(probes).any(|call| is_set(&call["httpGet"]["host"]) || is_set(&call["tcpSocket"]["host"])) {
        found.add(at, "a probe or a hook may not name a host").hint(WHY);
    }
}

/// Checks that requests and limits are quantities.
pub(crate) fn resources(resources: &Map<String, Value>, at: &str, found: &mut Violations) {
    for side in ["requests", "limits"] {
        for (name, amount) in object(resources, side).into_iter().flatten() {
            if !amount.is_number() && !amount.as_str().is_some_and(is_quantity) {
                let pointer = format!("{at}/{side}/{}", escape(name));
                found.add(pointer, format!("{amount} is not a quantity")).hint("write it as 100m, 0.5 or 128Mi");
            }
        }
    }
}

fn security(parent: &Map<String, Value>, at: &str, found: &mut Violations) {
    let Some(context) = parent.get("securityContext") else { return };
    let at = format!("{at}/securityContext");
    only(SECURITY, context.as_object().unwrap_or(&Map::new()), &at, found);
    if context["seccompProfile"]["type"] == "Unconfined" {
        found.add(format!("{at}/seccompProfile/type"), "Unconfined is not allowed").hint(WHY);
    }
    if context["capabilities"]["add"].as_array().is_some_and(|all| all.iter().any(|one| one != "NET_BIND_SERVICE")) {
        found.add(format!("{at}/capabilities/add"), "only NET_BIND_SERVICE may be added").hint(WHY);
    }
}

/// Refuses each field that is set and is not among the `allowed` words.
fn only(allowed: &str, fields: &Map<String, Value>, at: &str, found: &mut Violations) {
    for (key, value) in fields {
        if is_set(value) && !allowed.split(' ').any(|name| name == key) {
            let hint = if key == "serviceAccountName" { "set it in the Function's spec, beside podspec" } else { WHY };
            found.add(format!("{at}/{}", escape(key)), format!("{key} is not allowed")).hint(hint);
        }
    }
}

/// Refuses any other shape for the lists that are merged with Meitner's own. The schema does not look into a pod spec.
fn lists_of_objects(keys: &str, fields: &Map<String, Value>, at: &str, found: &mut Violations) {
    for key in keys.split(' ') {
        let Some(value) = fields.get(key).filter(|value| is_set(value)) else { continue };
        if !value.as_array().is_some_and(|items| items.iter().all(Value::is_object)) {
            found.add(format!("{at}/{key}"), format!("{key} must be a list of objects")).hint("begin each with `- `");
        }
    }
}

/// Whether a value asks for anything. Go writes its zero values out, and `hostNetwork: false` does not.
fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == "" || *value == 0 || value.as_array().is_some_and(Vec::is_empty))
}

fn object<'a>(parent: &'a Map<String, Value>, key: &str) -> Option<&'a Map<String, Value>> {
    parent.get(key)?.as_object()
}

fn items<'a>(
    parent: &'a Map<String, Value>,
    key: &'a str,
    at: &'a str,
) -> impl Iterator<Item = (String, &'a Map<String, Value>)> {
    let items = parent.get(key).and_then(Value::as_array).into_iter().flatten().enumerate();
    items.filter_map(move |(index, item)| Some((format!("{at}/{key}/{index}"), item.as_object()?)))
}

/// The Secrets that any part of a spec takes variables or files from.
pub fn secret_names(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(secret_names).collect(),
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, inner)| match key.as_str() {
                "secret" | "secretRef" | "secretKeyRef" => {
                    ["name", "secretName"].iter().filter_map(|field| inner[field].as_str()).collect()
                }
                _ => secret_names(inner),
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// The ConfigMaps that any part of a spec takes variables or files from.
pub fn config_maps_in(fields: &Map<String, Value>) -> Vec<&str> {
    let mut names = Vec::new();
    for (key, value) in fields {
        if matches!(key.as_str(), "configMap" | "configMapRef" | "configMapKeyRef") {
            names.extend(value["name"].as_str());
        }
        let inner = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        names.extend(inner.iter().filter_map(Value::as_object).flat_map(config_maps_in));
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refused(pod: Value) -> Vec<String> {
        let mut found = Violations::default();
        pod_spec(pod.as_object().unwrap(), "", &mut found);
        found.0.into_iter().map(|violation| violation.pointer).collect()
    }

    #[test]
    fn every_way_to_the_node_or_a_token_is_refused() {
        let container = |fields| json!({"containers": [fields]});
        let cases = [
            (json!({"hostNetwork": true}), "/hostNetwork"),
            (json!({"serviceAccountName": "admin"}), "/serviceAccountName"),
            (json!({"automountServiceAccountToken": true}), "/automountServiceAccountToken"),
            (json!({"shareProcessNamespace": true}), "/shareProcessNamespace"),
            (json!({"aFieldOfNextYear": {}}), "/aFieldOfNextYear"),
            (json!({"volumes": [{"hostPath": {"path": "/"}}]}), "/volumes/0/hostPath"),
            (
                json!({"volumes": [{"projected": {"sources": [{"serviceAccountToken": {}}]}}]}),
                "/volumes/0/projected/sources/0/serviceAccountToken",
            ),
            (container(json!({"securityContext": {"privileged": true}})), "/containers/0/securityContext/privileged"),
            (
                container(json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}})),
                "/containers/0/securityContext/capabilities/add",
            ),
            (container(json!({"ports": [{"hostPort": 80}]})), "/containers/0/ports/0/hostPort"),
            (container(json!({"livenessProbe": {"httpGet": {"host": "node"}}})), "/containers/0"),
        ];
        for (pod, pointer) in cases {
            assert_eq!(refused(pod), [pointer]);
        }
    }

    #[test]
    fn a_list_in_another_shape_is_refused() {
        assert_eq!(refused(json!({"containers": {"name": "a"}})), ["/containers"]);
        assert_eq!(refused(json!({"containers": [{"env": ["A=1"]}]})), ["/containers/0/env"]);
    }

    #[test]
    fn zero_values_ask_for_nothing() {
        assert!(refused(json!({"hostNetwork": false, "serviceAccountName": "", "containers": null})).is_empty());
    }

    #[test]
    fn secrets_are_found_wherever_they_are_named() {
        let pod = json!({
            "containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "a"}}}], "envFrom": [{"secretRef": {"name": "b"}}]}],
            "volumes": [{"secret": {"secretName": "c"}}, {"projected": {"sources": [{"secret": {"name": "d"}}]}}],
        });
        assert_eq!(secret_names(&pod), ["a", "b", "c", "d"]);
    }
}
