//! Reads a commit for production, or for a preview.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kube::ResourceExt;
use meitner_crds::validate::secret_names;
use meitner_crds::{Bundle, Repository, Sandbox};
use meitner_git::Credentials;
use meitner_specs::{Options, Parsed, Problem, Problems, Rendered, Sources, Tree, changes, render_after};
use serde_json::json;

use crate::lock;
use crate::plan::{ReconcileError, options};

/// What decides how a commit is read. None of it comes from the commit.
#[derive(Clone)]
pub(crate) struct Reader {
    pub repository: Arc<Repository>,
    pub sandbox: Option<Sandbox>,
    /// What production serves.
    pub production: Arc<Bundle>,
    /// The files that production read last.
    pub parsed: Arc<Mutex<Parsed>>,
}

pub(crate) struct Read {
    pub rendered: Rendered,
    /// Against production.
    pub changes: Vec<String>,
}

/// A commit with mistakes, which makes a failed Release.
pub(crate) struct Rejection {
    pub message: String,
    pub warnings: Vec<Problem>,
}

impl Reader {
    pub fn is_fork(&self) -> bool {
        self.sandbox.as_ref().is_some_and(|sandbox| sandbox.fork)
    }

    /// A fork could name any repository that they open as its source or its submodule.
    pub fn credentials(&self, given: &Credentials) -> Credentials {
        if self.is_fork() { Credentials::default() } else { given.clone() }
    }

    pub fn read(&self, tree: Arc<dyn Tree>, sources: &dyn Sources) -> Result<Result<Read, Rejection>, ReconcileError> {
        let mut rendered = match self.render(tree, sources) {
            Ok(rendered) => rendered,
            Err(problems) if problems.is_transient() => {
                return Err(ReconcileError::transient("SourceUnavailable", problems.summary()));
            }
            Err(problems) => {
                let message = format!("{}\n\n{problems}", problems.summary());
                return Ok(Err(Rejection { message, warnings: problems.warnings().cloned().collect() }));
            }
        };
        let changes = changes(&self.production, &rendered.bundle).iter().map(ToString::to_string).collect();
        if let Some(sandbox) = &self.sandbox {
            if let Some(message) = self.builder_trouble(&rendered) {
                return Ok(Err(Rejection { message, warnings: rendered.warnings }));
            }
            rendered.bundle = rendered.bundle.into_preview(sandbox);
        }
        Ok(Ok(Read { rendered, changes }))
    }

    fn render(&self, tree: Arc<dyn Tree>, sources: &dyn Sources) -> Result<Rendered, Problems> {
        let options = options(&self.repository);
        let options = if self.sandbox.is_some() { options.for_preview(&*tree) } else { options };
        let mut parsed = lock(&self.parsed).clone();
        let trusted = render_after(&mut parsed, tree.clone(), sources, &options)?;
        if self.sandbox.is_none() {
            *lock(&self.parsed) = parsed;
            return Ok(trusted);
        }
        if !self.is_fork() {
            return Ok(trusted);
        }
        // A fork may use what production has built. What it builds itself has keys that production never asks for.
        let mut fork = render_after(&mut parsed, tree, sources, &Options { build_context: "fork".into(), ..options })?;
        for (function, as_trusted) in fork.bundle.functions.iter_mut().zip(trusted.bundle.functions) {
            if self.production.packages.contains(&as_trusted.spec.package.packageref.name) {
                *function = as_trusted;
            }
        }
        let used = fork.bundle.functions.iter().map(|function| function.spec.package.packageref.name.clone());
        fork.bundle.packages = used.filter(|name| !name.is_empty()).collect();
        fork.bundle.sort();
        fork.packages.retain(|planned| fork.bundle.packages.iter().any(|name| name == planned.name()));
        Ok(fork)
    }

    /// Builds run beside production, so that a merge can reuse them. Their pods must not reach for what is there.
    fn builder_trouble(&self, rendered: &Rendered) -> Option<String> {
        let known: HashMap<_, _> =
            self.production.environments.iter().map(|it| (it.name_any(), &it.spec.builder)).collect();
        rendered.packages.iter().find_map(|planned| {
            let spec = planned.package(None).spec;
            let (name, builder) = (spec.environment.name, spec.pinned?.builder?);
            let is_known = known.get(&name).is_some_and(|it| (&it.container, &it.podspec) == (&builder.container, &builder.podspec));
            let reaches = !secret_names(&json!(builder)).is_empty() || builder.podspec.0.contains_key("volumes");
            (reaches && (self.is_fork() || !is_known)).then(|| format!("the builder of Environment {name} names a Secret or a volume, which this preview's builds do not get"))
        })
    }
}
