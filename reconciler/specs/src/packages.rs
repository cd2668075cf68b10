//! Gives each function a Package that is named after everything that decides its content.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kube::api::ObjectMeta;
use meitner_crds::{
    Archive, Environment, EnvironmentReference, ExecutorType, Package, PackageSpec, Pinned, PinnedSource, names,
};
use meitner_wire::digest::sha256_of_json;
use meitner_wire::fetcher::shell_syntax;

use crate::document::Document;
use crate::files::{Dir, Files, Result};
use crate::kind::Kind;
use crate::objects::{Object, Objects, is_short_form};
use crate::problem::Report;
use crate::tree::ESCAPE;
use crate::{LocalArchive, Location, Options, Problem, Sources, include, limits};

/// With a Repository's name of 40 characters, the Package's fits a label.
const KEY_DIGITS: usize = 20;

#[derive(Clone)]
pub struct PlannedPackage {
    package: Package,
    /// The files in Git that are its source, or its deployment. Absent for a URL or a literal in the specs.
    pub local: Option<LocalArchive>,
    pub needs_build: bool,
}

impl PlannedPackage {
    pub fn name(&self) -> &str {
        self.package.metadata.name.as_deref().unwrap_or_default()
    }

    /// The Package, given where the bytes of [`Self::local`] are now.
    pub fn package(&self, local: Option<Archive>) -> Package {
        let mut package = self.package.clone();
        if let Some(archive) = local {
            *(if self.needs_build { &mut package.spec.source } else { &mut package.spec.deployment }) = archive;
        }
        package
    }
}

enum Content {
    Local(LocalArchive),
    Given(Archive),
}

struct Planner<'a> {
    files: &'a Files,
    base: &'a Rc<Dir>,
    sources: &'a dyn Sources,
    options: &'a Options,
    objects: &'a Objects<'a>,
    environments: BTreeMap<&'a str, &'a Environment>,
    opened: BTreeMap<(String, String), Result<(String, Files)>>,
    used_archives: BTreeSet<&'a str>,
    planned: BTreeMap<String, PlannedPackage>,
    report: &'a mut Report,
}

pub(crate) fn plan(
    files: &Files,
    base: &Rc<Dir>,
    sources: &dyn Sources,
    objects: &mut Objects<'_>,
    options: &Options,
    report: &mut Report,
) -> (Vec<PlannedPackage>, Vec<PinnedSource>) {
    let environments = objects.environments.iter().map(|it| (it.document.name(), &it.object)).collect();
    let (opened, used_archives, planned) = Default::default();
    let mut planner =
        Planner { files, base, sources, options, objects, environments, opened, used_archives, planned, report };
    let names = planner.name_each_function();
    let pins = planner
        .opened
        .into_iter()
        .filter_map(|((url, reference), opened)| Some(PinnedSource { url, reference, commit: opened.ok()?.0 }));
    let (packages, pins) = (planner.planned.into_values().collect(), pins.collect());
    for (function, name) in objects.functions.iter_mut().zip(names) {
        function.object.spec.package.packageref.name = name.unwrap_or_default();
    }
    (packages, pins)
}

impl<'a> Planner<'a> {
    fn name_each_function(&mut self) -> Vec<Option<String>> {
        let objects = self.objects;
        let declared: BTreeMap<_, _> = objects.packages.iter().map(|it| (it.document.name(), it)).collect();
        let mut classic: BTreeMap<&str, Option<String>> = BTreeMap::new();
        let names = objects.functions.iter().map(|Object { object: function, document }| {
            let wanted = function.spec.package.packageref.name.as_str();
            if function.spec.executor() == ExecutorType::Container || wanted.is_empty() {
                return None;
            }
            if is_short_form(document) {
                let planned = self.short_form(document, &function.spec.environment.name);
                return self.or_report(planned, document, "/spec/package/subpath");
            }
            if objects.declared(Kind::Package, wanted).is_none() {
                let problem = Problem::error(format!("Package {wanted:?} is not in the specs"));
                let problem = problem
                    .hint("declare it, or use package.subpath")
                    .maybe_hint(objects.nearest(Kind::Package, wanted));
                self.report.push(problem.at(document.at("/spec/package/packageref/name")));
            }
            for field in ["buildcmd", "exclude", "ref"] {
                let pointer = format!("/spec/package/{field}");
                if document.value.pointer(&pointer).is_some() {
                    let problem = Problem::warning(format!("package.{field} has no effect beside package.packageref"));
                    self.report.push(problem.at(document.at_key(&pointer)));
                }
            }
            let package = declared.get(wanted)?;
            let name = classic.entry(wanted).or_insert_with(|| {
                let planned = self.classic(package, &function.spec.environment.name);
                self.or_report(planned, package.document, "/metadata/name")
            });
            name.clone()
        });
        let names = names.collect();

        let idle_packages = objects.all(Kind::Package).filter(|it| !classic.contains_key(it.name()));
        let idle_archives = objects.all(Kind::ArchiveUploadSpec).filter(|it| !self.used_archives.contains(it.name()));
        for idle in idle_packages.chain(idle_archives) {
            let message = format!("no function uses {} {:?}, so it is left out", idle.kind.name(), idle.name());
            self.report.push(Problem::warning(message).at(idle.at_name()));
        }
        names
    }

    fn or_report(&mut self, planned: Result<String>, document: &Document, pointer: &str) -> Option<String> {
        let located = |problem: Problem| if problem.at.is_some() { problem } else { problem.at(document.at(pointer)) };
        planned.map_err(|problem| self.report.push(located(*problem))).ok()
    }

    fn short_form(&mut self, function: &Document, environment: &str) -> Result<String> {
        let field = |name| function.text(&format!("/spec/package/{name}"));
        let error = |name, message: &str| Problem::error(message).at(function.at(&format!("/spec/package/{name}")));
        if !function.text("/spec/package/packageref/name").is_empty() {
            return Err(error("packageref", "a Function takes packageref or subpath, not both").into());
        }
        if shell_syntax(field("buildcmd")).is_some() {
            return Err(error("buildcmd", "the build command runs without a shell").hint("put it in a script").into());
        }
        let declared = self.environments.get(environment).map(|it| &it.spec);
        let lone_file = declared.is_some_and(|it| it.protocol() == 1);
        let archive = match (field("type"), field("url")) {
            ("git", "") => return Err(error("type", "a package of type git needs a url").into()),
            ("" | "local", "") => {
                if !field("ref").is_empty() {
                    let problem = Problem::warning("package.ref has no effect without package.url");
                    self.report.push(problem.at(function.at_key("/spec/package/ref")));
                }
                include::subpath(self.files, self.base, function, lone_file)?
            }
            (_, url) if has_password(url) => {
                let at = Location { text: String::new(), span: 0..0, ..function.at("/spec/package/url") };
                let problem = Problem::error("the URL holds a password").at(at);
                return Err(problem.hint("the Repository's Secret also serves sources on its own host").into());
            }
            ("" | "git", url) => {
                let files = self.open(url, field("ref")).map_err(|it| it.at(function.at("/spec/package/url")))?;
                include::subpath(files, &files.root(), function, lone_file)?
            }
            _ => return Err(error("type", "the only type is git").hint("leave it out for this repository").into()),
        };
        let has_builder = declared.is_some_and(|it| !it.builder.image.is_empty());
        let needs_build = !field("buildcmd").is_empty() || (has_builder && !archive.is_lone_file());
        self.add(Content::Local(archive), needs_build, field("buildcmd"), environment)
    }

    fn open(&mut self, url: &str, reference: &str) -> Result<&Files> {
        if self.opened.len() > limits::SOURCES {
            return Err(Problem::error(format!("the specs may name {} other repositories", limits::SOURCES)).into());
        }
        let opened = self.opened.entry((url.to_owned(), reference.to_owned())).or_insert_with(|| {
            let source = self.sources.open(url, Some(reference).filter(|it| !it.is_empty()));
            let source = source.map_err(|error| Problem::unreadable(url, &error))?;
            Ok((source.commit, Files::new(source.tree)?))
        });
        opened.as_ref().map(|(_, files)| files).map_err(Clone::clone)
    }

    fn classic(&mut self, package: &'a Object<'a, Package>, environment: &str) -> Result<String> {
        let (spec, document) = (&package.object.spec, package.document);
        let needs_build = spec.deployment.is_empty();
        let (archive, field) = if needs_build { (&spec.source, "source") } else { (&spec.deployment, "deployment") };
        let at = || document.at(&format!("/spec/{field}/url"));
        self.used_archives
            .extend([&spec.source, &spec.deployment].iter().filter_map(|it| it.url.strip_prefix("archive://")));
        if !needs_build && !spec.source.is_empty() {
            let problem = Problem::warning("the source is not built, because the Package has a deployment");
            self.report.push(problem.at(document.at_key("/spec/source")).hint("remove the deployment to build it"));
        }
        let content = if let Some(name) = archive.url.strip_prefix("archive://") {
            let Some(upload) = self.objects.declared(Kind::ArchiveUploadSpec, name) else {
                let problem = Problem::error(format!("ArchiveUploadSpec {name:?} is not in the specs")).at(at());
                return Err(problem
                    .hint("declare it")
                    .maybe_hint(self.objects.nearest(Kind::ArchiveUploadSpec, name))
                    .into());
            };
            let archive = include::upload_spec(self.files, self.base, upload, self.report);
            Content::Local(archive.map_err(|it| if it.at.is_some() { *it } else { it.at(upload.at("/include")) })?)
        } else {
            if archive.literal.0.is_empty() && !archive.url.is_empty() && archive.checksum.sum.is_empty() {
                let problem = Problem::warning("with no checksum, what this URL serves can change without a commit");
                self.report.push(problem.at(at()).hint("add checksum: {type: sha256, sum: …}"));
            }
            Content::Given(archive.clone())
        };
        let environment = if spec.environment.name.is_empty() { environment } else { &spec.environment.name };
        self.add(content, needs_build, &spec.buildcmd, environment)
    }

    fn add(&mut self, content: Content, needs_build: bool, buildcmd: &str, environment: &str) -> Result<String> {
        let namespace = self.options.namespace.clone();
        let reference = EnvironmentReference { namespace: namespace.clone(), name: environment.into() };
        let mut spec = PackageSpec { environment: reference, ..PackageSpec::default() };
        let mut pinned = Pinned::default();
        if needs_build && environment.is_empty() {
            return Err(Problem::error("this source needs a build, and no Environment is named for it").into());
        }
        if needs_build {
            spec.buildcmd = buildcmd.into();
            if let Some(declared) = self.environments.get(environment).map(|it| &it.spec) {
                if declared.builder.image.is_empty() {
                    let problem = Problem::error(format!(
                        "this source needs a build, and Environment {environment:?} has no builder"
                    ));
                    return Err(problem.hint("set spec.builder.image there, or deploy the files as they are").into());
                }
                pinned.builder = Some(declared.builder.clone());
                (pinned.keeparchive, pinned.imagepullsecret) = (declared.keeparchive, declared.imagepullsecret.clone());
            }
        }
        let (identity, local) = match content {
            Content::Local(archive) => {
                let mut files = archive.zipped_files().into_iter().flatten();
                if let Some((_, file)) = files.find(|(name, _)| name.contains(ESCAPE)) {
                    let message = format!("the name of {} is not UTF-8, so it differs in the archive", file.path);
                    self.report.push(Problem::warning(message).hint("rename the file, or exclude it"));
                }
                (archive.key(), Some(archive))
            }
            Content::Given(archive) => {
                let identity = sha256_of_json(&archive);
                *(if needs_build { &mut spec.source } else { &mut spec.deployment }) = archive;
                (identity, None)
            }
        };
        let clusters_builder = pinned.builder.is_none().then_some(environment);
        let build = needs_build.then_some((&pinned, buildcmd, clusters_builder, &self.options.build_context));
        pinned.key = sha256_of_json(&(identity, build));

        let name = format!("{}-{}", self.options.repository, &pinned.key[..KEY_DIGITS]);
        spec.pinned = Some(pinned);
        let labels = Some([(names::REPOSITORY.into(), self.options.repository.clone())].into());
        let metadata =
            ObjectMeta { name: Some(name.clone()), namespace: Some(namespace), labels, ..ObjectMeta::default() };
        let package = Package { metadata, spec, status: None };
        self.planned.entry(name.clone()).or_insert(PlannedPackage { package, local, needs_build });
        Ok(name)
    }
}

fn has_password(url: &str) -> bool {
    let login = url.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':'))
}
