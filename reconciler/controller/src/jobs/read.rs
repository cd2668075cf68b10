//! Reads a commit's specs, for production or for a preview.

use std::collections::BTreeMap;
use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use meitner_crds::track::Track;
use meitner_crds::validate::secret_names;
use meitner_crds::{Bundle, PinnedSource, Repository, RuntimeImages};
use meitner_plan::{ReadSettings, ReconcileError};
use meitner_specs::{
    Options, Parsed, PreviewOptions, Problem, Problems, Rendered, Sources, Tree, TreeError, changes, render_after,
};
use parking_lot::Mutex;
use serde_json::json;

use crate::context::Context;
use crate::error::blocking;
use crate::source::{Files, Source};

/// What decides how a track's commits are read. None of it comes from the commit.
#[derive(Clone)]
pub(crate) struct Reader {
    pub track: Track,
    /// The images of the runtimes that need no Environment.
    pub runtimes: BTreeMap<String, RuntimeImages>,
    source: Arc<dyn Source>,
    /// What production serves.
    production: Arc<Bundle>,
    /// The files that production read last.
    parsed: Arc<Mutex<Parsed>>,
}

/// A commit whose specs are valid.
pub(crate) struct Read {
    pub rendered: Rendered,
    /// What it changes against production.
    pub changes: Vec<String>,
}

/// A commit with mistakes, which makes a failed Release.
pub(crate) struct Rejection {
    pub message: String,
    pub warnings: Vec<Problem>,
}

/// The options with which the reconciler reads a Repository's commits, but for the images of its runtimes.
pub fn options(repository: &Repository) -> Options {
    let ReadSettings { path, overlay, hosts, build_context } = ReadSettings::of(repository);
    let namespace = repository.namespace().unwrap_or_default();
    let own = Options {
        repository: repository.name_any(),
        namespace,
        path,
        overlay,
        hosts,
        build_context,
        ..Options::default()
    };
    match repository.promoted() {
        Some(promoted) => {
            Options { built_by: Some(promoted.built_by.clone()), build_context: promoted.build_context.clone(), ..own }
        }
        None => own,
    }
}

impl Reader {
    /// `None` for a preview, while it is not known what to compare it with.
    pub fn new(context: &Context, track: &Track) -> Option<Self> {
        let state = context.tracks.get(&track.repository().uid().unwrap_or_default());
        let production = match track {
            Track::Production(_) => state.live.unwrap_or_default(),
            Track::Preview(..) => state.baseline?,
        };
        let source = context.settings.source.clone();
        let mut runtimes = context.settings.runtimes.clone();
        // An upgrade may have brought other builders since the commit was built.
        runtimes.extend(track.repository().promoted().map(|promoted| promoted.runtimes.clone()).unwrap_or_default());
        Some(Self { track: track.clone(), runtimes, source, production, parsed: state.parsed })
    }

    pub fn is_fork(&self) -> bool {
        self.track.preview().is_some_and(|preview| preview.spec.fork)
    }

    /// Reads a commit. Other repositories are taken at the commits in `pins`, or else as they are now.
    ///
    /// The outer error is the platform's, and is tried again. The inner one is the commit's.
    pub async fn read(self, commit: &str, pins: Vec<PinnedSource>) -> Result<Result<Read, Rejection>, ReconcileError> {
        let Files { tree, sources } = self.source.files(&self.track, commit).await?;
        blocking(move || match self.render(tree, &PinnedSources { sources, pins }) {
            Ok(rendered) => Ok(self.finish(rendered)),
            Err(problems) if problems.is_transient() => {
                Err(ReconcileError::transient("SourceUnavailable", problems.summary()))
            }
            Err(problems) => {
                let message = format!("{}\n\n{problems}", problems.summary());
                Ok(Err(Rejection { message, warnings: problems.warnings().cloned().collect() }))
            }
        })
        .await
    }

    fn render(&self, tree: Arc<dyn Tree>, sources: &dyn Sources) -> Result<Rendered, Problems> {
        let options = Options { runtimes: self.runtimes.clone(), ..options(self.track.repository()) };
        let mut parsed = self.parsed.lock().clone();
        if self.track.preview().is_none() {
            let rendered = render_after(&mut parsed, tree, sources, &options)?;
            *self.parsed.lock() = parsed;
            return Ok(rendered);
        }
        let granted = &self.track.repository().spec.previews.service_accounts;
        let service_accounts = if self.is_fork() { Vec::new() } else { granted.clone() };
        let preview = Some(PreviewOptions { is_fork: self.is_fork(), service_accounts });
        let options = Options { preview, ..options.for_preview(&*tree) };
        let trusted = render_after(&mut parsed, tree.clone(), sources, &options)?;
        if !self.is_fork() {
            return Ok(trusted);
        }
        // What a fork builds itself has names that production never asks for.
        let fork = render_after(&mut parsed, tree, sources, &Options { build_context: "fork".into(), ..options })?;
        Ok(self.reuse_productions_builds(fork, trusted))
    }

    /// Gives a fork's functions production's Packages, where their code is the same.
    fn reuse_productions_builds(&self, mut fork: Rendered, trusted: Rendered) -> Rendered {
        for (function, as_trusted) in fork.bundle.functions.iter_mut().zip(trusted.bundle.functions) {
            if has_package(&self.production, &as_trusted.spec.package.packageref.name) {
                *function = as_trusted;
            }
        }
        let all = fork.packages.iter().chain(&trusted.packages);
        let dependencies: HashMap<_, _> = all.filter_map(|it| Some((it.name(), it.dependencies()?))).collect();
        let own = fork.bundle.functions.iter().map(|function| function.spec.package.packageref.name.as_str());
        let used = own.flat_map(|name| [name].into_iter().chain(dependencies.get(name).copied()));
        fork.bundle.packages = used.filter(|name| !name.is_empty()).map(str::to_owned).collect();
        fork.bundle.sort();
        fork.packages.retain(|planned| has_package(&fork.bundle, planned.name()));
        fork
    }

    /// Compares a commit with production and, for a preview, moves it to the previews' namespace.
    fn finish(&self, mut rendered: Rendered) -> Result<Read, Rejection> {
        let mut changes = changes(&self.production, &rendered.bundle);
        if self.track.preview().is_some() {
            // It never has production's Secrets, so that is no change of its own.
            changes.retain(|change| change.kind != "Secret");
        }
        let changes = changes.iter().map(ToString::to_string).collect();
        if let Some(sandbox) = self.track.sandbox() {
            if let Some(name) = self.forbidden_builder(&rendered) {
                let message = format!(
                    "the builder of Environment {name} names a Secret or a volume, which this preview's builds do not get"
                );
                return Err(Rejection { message, warnings: rendered.warnings });
            }
            if let Some(image) = self.forbidden_image(&rendered) {
                let message =
                    format!("the Package of the image {image} names imagePullSecrets, and a fork gets no Secrets");
                return Err(Rejection { message, warnings: rendered.warnings });
            }
            rendered.bundle = rendered.bundle.into_preview(&sandbox);
        }
        Ok(Read { rendered, changes })
    }

    /// The first image that a fork would pull with a Secret of production's namespace, unless production runs it too.
    fn forbidden_image(&self, rendered: &Rendered) -> Option<String> {
        if !self.is_fork() {
            return None;
        }
        let own = rendered.packages.iter().filter(|it| !has_package(&self.production, it.name()));
        let mut images = own.filter_map(|planned| planned.package(None).spec.deployment.image());
        images.find(|image| !image.image_pull_secrets.is_empty()).map(|image| image.image)
    }

    /// The first Environment whose builder reaches for more than a preview may have.
    ///
    /// Previews are built in production's namespace, so that a merge can reuse their builds.
    fn forbidden_builder(&self, rendered: &Rendered) -> Option<String> {
        for planned in &rendered.packages {
            let spec = planned.package(None).spec;
            let Some(builder) = spec.pinned.and_then(|pinned| pinned.builder) else { continue };
            if secret_names(&json!(builder)).is_empty() && !builder.podspec.0.contains_key("volumes") {
                continue;
            }
            let is_as_in_production = self.production.environment(&spec.environment.name).is_some_and(|environment| {
                let known = environment.spec.effective_builder();
                known.container == builder.container && known.podspec == builder.podspec
            });
            if self.is_fork() || !is_as_in_production {
                return Some(spec.environment.name);
            }
        }
        None
    }
}

fn has_package(bundle: &Bundle, name: &str) -> bool {
    bundle.packages.binary_search_by(|known| known.as_str().cmp(name)).is_ok()
}

/// Other repositories, each at the commit that is pinned for it, if one is.
struct PinnedSources {
    sources: Box<dyn Sources + Send>,
    pins: Vec<PinnedSource>,
}

impl Sources for PinnedSources {
    fn open(&self, url: &str, reference: Option<&str>) -> Result<meitner_specs::Source, TreeError> {
        let pin = self.pins.iter().find(|pin| pin.url == url && pin.reference == reference.unwrap_or_default());
        self.sources.open(url, pin.map(|pin| pin.commit.as_str()).or(reference))
    }
}
