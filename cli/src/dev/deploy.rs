//! Takes one version of the files to live: read, build, prove, switch.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, anyhow, bail};
use meitner_catalog::{Catalog, LoadedRelease, ServedFunction};
use meitner_crds::{
    Bundle, ExecutorType, Function, Phase, Release, ReleaseSpec, ReleaseStatus, RollbackRequest, RuntimeReport,
    Sandbox, Warmup, dns_label,
};
use meitner_executor::Reports;
use meitner_local::{Order, Processes, Toolchain, Toolchains, Workshop, remarks};
use meitner_specs::{Options, PlannedPackage, Rendered, changes};
use meitner_wire::claim::{Archive, Blob, Location};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;

use super::journal::Journal;
use super::source::{Version, Versions};
use crate::{print, specs};

/// Ends the name under which a build's output is printed.
pub const BUILD_LABEL: &str = " (build)";

pub struct Deployer {
    pub journal: Journal,
    pub options: Options,
    pub toolchains: Toolchains,
    pub workshop: Workshop,
    pub processes: Arc<Processes>,
    pub catalog: watch::Sender<Arc<Catalog>>,
    pub reports: watch::Receiver<Reports>,
    pub url: String,
    pub sequence: u32,
    /// By branch, as in [`Versions`].
    pub live: BTreeMap<Option<String>, Arc<LoadedRelease>>,
}

impl Deployer {
    /// A newer version cancels the work on an older one.
    pub async fn follow(
        mut self,
        mut changes: watch::Receiver<Versions>,
        mut rollbacks: mpsc::UnboundedReceiver<RollbackRequest>,
    ) {
        let mut tried = BTreeMap::new();
        loop {
            let versions = changes.borrow_and_update().clone();
            self.live.retain(|branch, _| versions.contains_key(branch));
            tried.retain(|branch, _| versions.contains_key(branch));
            self.publish(None);
            let work = async {
                for (branch, version) in versions {
                    let id = version.id.clone();
                    if tried.get(&branch) != Some(&id)
                        && let Err(error) = self.deploy(&branch, version).await
                    {
                        let still = self.live.get(&branch).map(|live| format!("\n{} is still serving.", live.id.name));
                        print::line(format!("Failed: {error:#}{}", still.unwrap_or_default()));
                        self.journal.note(|entry| entry.enter(Phase::Failed, &format!("{error:#}")));
                        self.publish(None);
                    }
                    tried.insert(branch, id);
                }
                std::future::pending().await
            };
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Some(request) = rollbacks.recv() => self.roll_back(request),
                () = work => {}
            }
        }
    }

    /// It holds until the files change.
    fn roll_back(&mut self, request: RollbackRequest) {
        let Some(release) = self.journal.loaded(&request.release) else { return };
        print::line(format!("Rolled back to {}", request.release));
        self.journal.switch(&release, Some(request));
        self.live.insert(None, release);
    }

    async fn deploy(&mut self, branch: &Option<String>, version: Version) -> anyhow::Result<()> {
        let (began, options, commit) = (Instant::now(), self.options.clone(), version.id.clone());
        let label = branch.as_deref().map(|branch| dns_label(branch, 63));
        let sandbox = label.as_ref().map(|_| Sandbox { namespace: options.namespace.clone(), fork: false });
        print::line(format!("Reading {}", version.title));
        self.sequence += 1;
        let (repository, sequence) = (label.clone().unwrap_or_else(|| self.options.repository.clone()), self.sequence);
        let (subject, name) = (version.title.clone(), format!("{repository}-{sequence}"));
        let spec =
            ReleaseSpec { repository, sequence, commit, subject, sandbox: sandbox.clone(), ..ReleaseSpec::default() };
        let mut release = Release::new(&name, spec);
        release.metadata.namespace = Some(self.options.namespace.clone());
        release.status = Some(ReleaseStatus { activation: 1, ..ReleaseStatus::default() });
        self.journal.begin(release.clone());
        let is_preview = sandbox.is_some();
        let verdict = spawn_blocking(move || version.read(&options, is_preview)).await?;
        specs::problems(&verdict).into_iter().for_each(|problem| print::line(format!("{problem}\n")));
        let Rendered { bundle, packages, .. } = verdict.map_err(|problems| anyhow!(problems.summary()))?;

        let bundle = sandbox.iter().fold(bundle, Bundle::into_preview);

        let before = self.live.get(branch).map(|live| live.bundle.clone());
        let changed =
            Vec::from_iter(changes(&before.clone().unwrap_or_default(), &bundle).iter().map(ToString::to_string));
        self.journal.note(|entry| entry.status().changes.clone_from(&changed));
        let mut live = LoadedRelease::new(release.clone(), bundle.clone());
        live.access = label
            .map(|label| meitner_catalog::PreviewAccess { host: format!("{label}.localhost"), token_sha256: None });
        let live = Arc::new(live);

        let mut runnable = Bundle { functions: Vec::new(), ..bundle.clone() };
        for ServedFunction { target, function, .. } in live.functions() {
            let function = &*function;
            let name = function.metadata.name.as_deref().unwrap_or_default();
            let supply = match self.toolchain(function, &bundle).await {
                Ok(toolchain) => {
                    let planned = packages
                        .iter()
                        .find(|it| it.name() == function.spec.package.packageref.name)
                        .context("it has no Package")?;
                    let archive = self
                        .archive(planned, name, &toolchain)
                        .await
                        .with_context(|| format!("Function {name} does not build"))?;
                    remarks(function, &bundle)
                        .iter()
                        .for_each(|remark| print::line(format!("Note on {name}: {remark}")));
                    runnable.functions.push(function.clone());
                    Ok((toolchain, archive))
                }
                Err(why) => {
                    print::line(format!("Cannot run {name}: {why}"));
                    Err(why)
                }
            };
            self.processes.supply(target.revision, supply);
        }

        let warming = Arc::new(LoadedRelease::new(release, runnable));
        self.journal.note(|entry| entry.enter(Phase::Warming, "loading its functions"));
        self.publish(Some(warming.clone()));
        let report = self.report(&warming, |report| report.warmup != Warmup::Loading).await?;
        if report.warmup == Warmup::Failed {
            bail!(report.message);
        }
        self.live.insert(branch.clone(), live.clone());
        self.journal.switch(&live, None);
        self.publish(None);
        self.report(&live, |report| report.served).await?;
        print::line(format!("Live: {}, after {:.1} s", live.id.name, began.elapsed().as_secs_f32()));
        changed.iter().filter(|_| before.is_some()).for_each(|change| print::line(format!("  {change}")));
        self.summarize(before.as_deref(), &live);
        let kept = Vec::from_iter(self.journal.entries().iter().filter_map(|entry| entry.loaded.clone()));
        self.workshop.tidy(&kept.iter().flat_map(|release| release.bundle.packages.clone()).collect());
        Ok(())
    }

    async fn toolchain(&mut self, function: &Function, bundle: &Bundle) -> Result<Arc<Toolchain>, String> {
        if function.spec.executor() == ExecutorType::Container {
            return Err("a container function needs a cluster".into());
        }
        if function.spec.is_wasm() {
            return self.toolchains.for_wasm().await;
        }
        let name = &function.spec.environment.name;
        let environment = bundle.environment(name).ok_or_else(|| format!("Environment {name} is not in the specs"))?;
        self.toolchains.for_image(environment.spec.runtime_image().unwrap_or_default()).await
    }

    async fn archive(
        &self,
        planned: &PlannedPackage,
        function: &str,
        toolchain: &Toolchain,
    ) -> anyhow::Result<PathBuf> {
        if let Some(archive) = self.workshop.result(planned.name()) {
            return Ok(archive);
        }
        let (spec, file) = (planned.package(None).spec, tempfile::NamedTempFile::new_in(self.workshop.scratch())?);
        let given = if planned.needs_build { spec.source } else { spec.deployment };
        let location = match planned.local.clone() {
            Some(local) => {
                let out = file.reopen()?;
                spawn_blocking(move || local.write(out)).await??;
                Location::File(file.path().to_owned())
            }
            None if given.url.is_empty() => Location::Literal(Blob(given.literal.0)),
            None => Location::Url(given.url),
        };
        let pinned = spec.pinned.unwrap_or_default();
        let command = pinned.builder.unwrap_or_default().command_for(&spec.buildcmd).to_owned();
        if planned.needs_build {
            print::line(format!("Building {function}"));
            self.journal.build_begins(function);
        }
        let order = Order {
            package: planned.name(),
            label: &format!("{function}{BUILD_LABEL}"),
            source: Archive { location, sha256: Some(given.checksum.sum).filter(|sum| !sum.is_empty()) },
            build: planned.needs_build.then_some((&command, toolchain)),
            keep_archive: pinned.keeparchive,
        };
        self.workshop.make(order).await.map_err(|why| anyhow!(why))
    }

    fn summarize(&self, before: Option<&Bundle>, live: &LoadedRelease) {
        let (after, own_host) = (&live.bundle, live.access.as_ref().map_or("", |it| &it.host));
        let url = if own_host.is_empty() {
            self.url.clone()
        } else {
            format!("http://{own_host}:{}", self.url.rsplit(':').next().unwrap_or_default())
        };
        let needs_cluster =
            |it: &Bundle| it.message_queue_triggers.len() + it.watch_triggers.len() + it.canary_configs.len();
        if needs_cluster(after) > before.map_or(0, needs_cluster) {
            print::line("Not run: queue triggers, watches and canaries need a cluster");
        }
        if before.is_none_or(|before| before.http_triggers != after.http_triggers) {
            print::table(after.http_triggers.iter().filter_map(|trigger| {
                let route = trigger.spec.route().ok()?.to_string();
                let (methods, place) = route.split_once(' ')?;
                let (host, path) = place.split_at(place.find('/')?);
                let note = if host.is_empty() { String::new() } else { format!("with Host: {host}") };
                Some([
                    format!("  {methods}"),
                    format!("{url}{path}"),
                    trigger.spec.functionref.names().join(", "),
                    note,
                ])
            }));
        }
    }

    async fn report(
        &mut self,
        release: &LoadedRelease,
        is_final: impl Fn(&RuntimeReport) -> bool,
    ) -> anyhow::Result<RuntimeReport> {
        Ok(self.reports.wait_for(|reports| reports.get(&release.id).is_some_and(&is_final)).await?[&release.id].clone())
    }

    fn publish(&self, warming: Option<Arc<LoadedRelease>>) {
        self.catalog.send_replace(Arc::new(Catalog::of_releases(
            self.live.values().cloned().collect(),
            Vec::from_iter(warming),
        )));
    }
}
