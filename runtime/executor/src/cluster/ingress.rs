//! The Ingresses and Gateway API routes that triggers ask for. They lead to the router, so they are in its namespace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use meitner_catalog::{Catalog, Key};
use meitner_crds::{HTTPTriggerSpec, RouteConfig, is_unsafe_annotation};
use meitner_wire::digest::sha256_of_json;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::timeout;

use super::context::{BackendContext, FIELD_MANAGER};
use super::labels;

const RESYNC_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const KINDS: [(&str, &str); 2] = [("networking.k8s.io", "Ingress"), ("gateway.networking.k8s.io", "HTTPRoute")];

/// Never returns.
pub async fn publish(context: &BackendContext, mut catalog: watch::Receiver<Arc<Catalog>>, enabled: bool) {
    let mut published = None;
    loop {
        let wanted = if enabled { wanted(&catalog.borrow_and_update().clone()) } else { BTreeMap::new() };
        if published.as_ref() != Some(&wanted) && context.term.is_current() {
            let result = timeout(RESYNC_INTERVAL, sync(context, &wanted))
                .await
                .map(|it| it.inspect_err(|error| tracing::warn!(%error, "cannot publish routes")));
            published = matches!(result, Ok(Ok(()))).then_some(wanted);
        }
        let pause = if published.is_some() { RESYNC_INTERVAL } else { RETRY_INTERVAL };
        if timeout(pause, catalog.changed()).await.is_err() {
            published = None;
        }
    }
}

/// What a trigger's status should add to its route.
pub fn remarks(spec: &HTTPTriggerSpec) -> String {
    let mut ignored = spec.ignored_fields();
    ignored.extend(spec.ignored_annotations().into_iter().map(|(_, name)| name));
    if ignored.is_empty() { String::new() } else { format!("; not acted on: {}", ignored.join(", ")) }
}

/// By kind and name.
fn wanted(catalog: &Catalog) -> BTreeMap<(&'static str, String), Value> {
    let mut all = BTreeMap::new();
    let triggers = catalog
        .routes()
        .into_iter()
        .filter_map(|(key, verdict)| manifest(key, &verdict.ok()?.trigger.trigger.spec).map(|it| (key.clone(), it)));
    let previews = catalog.preview_settings.iter().filter_map(|((namespace, name), settings)| {
        let route = RouteConfig {
            hostnames: vec![format!("*.{}", settings.domain())],
            path: "/".into(),
            ..settings.route.clone()?
        };
        let key = (namespace.clone(), format!("{namespace}-{name}-previews"));
        manifest(&key, &HTTPTriggerSpec { route_config: Some(route), ..HTTPTriggerSpec::default() }).map(|it| (key, it))
    });
    for (key, (kind, mut manifest)) in previews.chain(triggers) {
        // The oldest trigger of a name keeps the plain name, as in Fission.
        let name =
            if all.contains_key(&(kind, key.1.clone())) { format!("{}.{}", key.1, key.0) } else { key.1.clone() };
        manifest["metadata"]["name"] = json!(name);
        manifest["metadata"]["annotations"][labels::TEMPLATE] = json!(sha256_of_json(&manifest));
        all.entry((kind, name)).or_insert(manifest);
    }
    all
}

fn manifest((namespace, name): &Key, spec: &HTTPTriggerSpec) -> Option<(&'static str, Value)> {
    let own_path = if spec.prefix.is_empty() { &spec.relativeurl } else { &spec.prefix };
    let old = &spec.ingressconfig;
    let (hosts, path, tls, annotations) = match &spec.route_config {
        Some(config) => (
            config.hostnames.clone(),
            if config.path.is_empty() { own_path } else { &config.path },
            &config.tls,
            &config.annotations,
        ),
        None if !spec.createingress => return None,
        None if !old.host.is_empty() && !old.path.is_empty() => {
            (vec![old.host.clone()], &old.path, &old.tls, &old.annotations)
        }
        None => (vec![spec.host.split(':').next()?.to_owned()], own_path, &old.tls, &old.annotations),
    };
    let hosts: Vec<_> = hosts.into_iter().filter(|host| !host.is_empty() && host != "*").collect();
    let annotations: BTreeMap<_, _> = annotations.iter().filter(|(key, _)| !is_unsafe_annotation(key)).collect();
    let short_name = format!("{name:.63}");
    let labels = json!({
        labels::MANAGED_BY: "executor",
        "triggerName": short_name.trim_end_matches(['.', '-']),
        "triggerNamespace": namespace,
        "functionName": spec.functionref.name,
    });
    let metadata = json!({"labels": labels, "annotations": annotations});
    if let Some(gateway) =
        spec.route_config.as_ref().filter(|it| it.provider == "gateway").and_then(|it| it.gateway.as_ref())
    {
        // A Gateway knows no variables, so it passes on all that begins as the route does.
        let prefix = match path.split_once('{') {
            Some((start, _)) => start.rfind('/').map_or("/", |slash| &start[..=slash]),
            None => path,
        };
        let rule = json!({"matches": [{"path": {"type": "PathPrefix", "value": prefix}}], "backendRefs": [{"name": "router", "port": 80}]});
        let spec = json!({"parentRefs": gateway.parent_refs, "hostnames": hosts, "rules": [rule]});
        return Some(("HTTPRoute", json!({"metadata": metadata, "spec": spec})));
    }
    let backend = json!({"service": {"name": "router", "port": {"number": 80}}});
    let http = json!({"paths": [{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]});
    let rules = if hosts.is_empty() {
        vec![json!({"http": http})]
    } else {
        hosts.iter().map(|host| json!({"host": host, "http": http})).collect()
    };
    let tls = Vec::from_iter((!tls.is_empty()).then(|| json!({"hosts": hosts, "secretName": tls})));
    Some(("Ingress", json!({"metadata": metadata, "spec": {"rules": rules, "tls": tls}})))
}

async fn sync(context: &BackendContext, wanted: &BTreeMap<(&'static str, String), Value>) -> kube::Result<()> {
    let mut outcome = Ok(());
    for (group, kind) in KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = Api::<DynamicObject>::default_namespaced_with(context.client.clone(), &resource);
        let mut ours: BTreeMap<_, _> =
            wanted.iter().filter(|((of, _), _)| *of == kind).map(|((_, name), it)| (name.clone(), it)).collect();
        let present = match api.list(&ListParams::default()).await {
            // The Gateway API is not installed, and nothing asks for it.
            Err(kube::Error::Api(status)) if status.code == 404 && ours.is_empty() => continue,
            listing => listing?.items,
        };
        for object in present {
            let name = object.name_any();
            let digest = ours.get(&name).map(|manifest| &manifest["metadata"]["annotations"][labels::TEMPLATE]);
            if !object.labels().contains_key(labels::MANAGED_BY)
                || digest
                    .is_some_and(|it| it.as_str() == object.annotations().get(labels::TEMPLATE).map(String::as_str))
            {
                // Someone else's is left alone, whatever its name.
                ours.remove(&name);
            } else if digest.is_none() {
                outcome = outcome.and(meitner_cluster::delete(&api, &name, object.uid().as_deref(), None).await);
            }
        }
        for (name, manifest) in ours {
            let mut manifest = manifest.clone();
            (manifest["apiVersion"], manifest["kind"]) = (json!(resource.api_version), json!(kind));
            outcome = outcome.and(
                api.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(manifest)).await.map(drop),
            );
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_gets_the_path_up_to_its_first_variable() {
        for (path, prefix) in [("/a/b{x}/c", "/a/"), ("/a", "/a"), ("{x}", "/"), ("é{x}", "/")] {
            let spec = json!({"routeConfig": {"provider": "gateway", "gateway": {}, "path": path}});
            let (_, route) = manifest(&Key::default(), &serde_json::from_value(spec).unwrap()).unwrap();
            assert_eq!(route["spec"]["rules"][0]["matches"][0]["path"]["value"], prefix, "{path}");
        }
    }
}
