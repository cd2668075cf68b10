//! What a commit's resources become in a preview.

use kube::Resource;

use crate::validate::secret_names;
use crate::{Bundle, FunctionsPerContainer, Raw, Sandbox, names};

/// An idle preview has no pods, whatever its specs ask for.
const MAX_IDLE_SECONDS: i32 = 120;

impl Bundle {
    /// Moves everything to the sandbox's namespace, and leaves only what answers requests to the preview's own host.
    pub fn into_preview(self, sandbox: &Sandbox) -> Self {
        let Self { environments, config_maps, functions, http_triggers, packages, sources, .. } = self;
        let mut this =
            Self { environments, config_maps, functions, http_triggers, packages, sources, ..Self::default() };
        for function in &mut this.functions {
            // Its secrets must be where production's code looks for them.
            let production = function.metadata.namespace.clone().unwrap_or_default();
            let paths = function.metadata.annotations.get_or_insert_default().entry(names::PATH_NAMESPACES.into());
            paths.and_modify(|others| *others = format!("{others},{production}")).or_insert(production);
            let spec = &mut function.spec;
            (spec.retain_pods, spec.invoke_strategy.execution_strategy.min_scale) = (0, 0);
            spec.idletimeout = spec.idletimeout.map(|seconds| seconds.min(MAX_IDLE_SECONDS));
            if sandbox.fork {
                let is_open = |source: &Raw| secret_names(&source.0.clone().into()).is_empty();
                spec.secrets.clear();
                spec.env.retain(is_open);
                spec.env_from.retain(is_open);
            }
        }
        for environment in &mut this.environments {
            environment.spec.allowed_functions_per_container = FunctionsPerContainer::Single;
        }
        for trigger in &mut this.http_triggers {
            (trigger.spec.host, trigger.spec.createingress, trigger.spec.route_config) = Default::default();
        }
        move_to(&mut this.environments, &sandbox.namespace);
        move_to(&mut this.config_maps, &sandbox.namespace);
        move_to(&mut this.functions, &sandbox.namespace);
        move_to(&mut this.http_triggers, &sandbox.namespace);
        this
    }
}

fn move_to(objects: &mut [impl Resource], namespace: &str) {
    objects.iter_mut().for_each(|object| object.meta_mut().namespace = Some(namespace.to_owned()));
}
