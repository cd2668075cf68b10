//! Gives each function a Package that is named after everything that decides its content.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use kube::api::ObjectMeta;
use meitner_crds::{
    Archive, Dependencies, Environment, EnvironmentReference, ExecutorType, LITERAL_LIMIT, Package, PackageSpec,
    Pinned, PinnedSource, names,
};
use meitner_detect::INSTALL_SCRIPT;
use meitner_wire::digest::{sha256, sha256_of_json};
use meitner_wire::fetcher::shell_syntax;

use crate::app::Code;
use crate::document::Document;
use crate::files::{Dir, Files, Result};
use crate::kind::DocumentKind;
use crate::objects::{Object, Objects, is_short_form};
use crate::problem::Report;
use crate::tree::ESCAPE;
use crate::{LocalArchive, Options, Problem, Sources, include, limits};

/// How much of the key is in a Package's name. With a Repository's name of 40 characters, it still fits a label.
const KEY_DIGITS: usize = 20;

/// A Package that a commit needs. Its archive may still have to be stored.
#[derive(Clone)]
pub struct PlannedPackage {
    /// Boxed, as thousands are moved about while they are sorted.
    package: Box<Package>,
    /// The files in Git that are its source, or its deployment. Absent for a URL or a literal in the specs.
    pub local: Option<LocalArchive>,
    /// Whether its archive is a source to build, and not yet the deployment.
    pub needs_build: bool,
    /// For a follower's Package that needs a build: the name that it has in the Repository that built it.
    pub built_as: Option<String>,
}

impl PlannedPackage {
    /// The name of the Package.
    pub fn name(&self) -> &str {
        self.package.metadata.name.as_deref().unwrap_or_default()
    }

    /// The name of the Package with its dependencies, which is among the planned ones too.
    pub fn dependencies(&self) -> Option<&str> {
        self.package.build_dependencies()
    }

    /// The Package, given where the bytes of [`Self::local`] are now.
    pub fn package(&self, local: Option<Archive>) -> Package {
        let mut package = (*self.package).clone();
        if let Some(archive) = local {
            *(if self.needs_build { &mut package.spec.source } else { &mut package.spec.deployment }) = archive;
        }
        package
    }

    /// The Package with the result of its build elsewhere. It has no source, so nothing can build it again.
    pub fn promoted(&self, deployment: Archive) -> Package {
        let mut package = (*self.package).clone();
        package.metadata.annotations = self.built_as.clone().map(|name| [(names::BUILT_AS.into(), name)].into());
        package.spec = PackageSpec { deployment, source: Archive::default(), buildcmd: String::new(), ..package.spec };
        package
    }

    /// The Package as `meitner render` shows it. An archive that a push would upload has its digest for an address.
    pub fn without_upload(&self) -> io::Result<Package> {
        let Some(local) = &self.local else { return Ok(self.package(None)) };
        let bytes = local.bytes()?;
        let archive = if bytes.len() < LITERAL_LIMIT {
            Archive::literal(bytes)
        } else {
            let digest = sha256(&bytes);
            Archive::stored(format!("archive://{digest}"), digest)
        };
        Ok(self.package(Some(archive)))
    }
}

/// What a Package's archive is made from: files in Git, or a URL or literal in the specs.
enum Content {
    Local(LocalArchive),
    Given(Archive),
}

/// Another repository, as a package of type git names it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SourceKey {
    url: String,
    reference: String,
}

/// The commit that a [`SourceKey`] resolved to, and its files.
struct OpenSource {
    commit: String,
    files: Files,
}

struct Planner<'a> {
    files: &'a Files,
    base: &'a Rc<Dir>,
    sources: &'a dyn Sources,
    options: &'a Options,
    objects: &'a Objects<'a>,
    environments: BTreeMap<&'a str, &'a Environment>,
    opened: BTreeMap<SourceKey, Result<OpenSource>>,
    used_archives: BTreeSet<&'a str>,
    planned: BTreeMap<String, PlannedPackage>,
    report: &'a mut Report,
}

/// Plans the Package of every function, and points the function at it. Also gives the other repositories' commits.
pub(crate) fn plan(
    files: &Files,
    base: &Rc<Dir>,
    sources: &dyn Sources,
    objects: &mut Objects<'_>,
    options: &Options,
    report: &mut Report,
) -> (Vec<PlannedPackage>, Vec<PinnedSource>) {
    let mut planner = Planner {
        files,
        base,
        sources,
        options,
        objects,
        environments: objects.environments().map(|it| (it.document.name(), it.object)).collect(),
        opened: BTreeMap::new(),
        used_archives: BTreeSet::new(),
        planned: BTreeMap::new(),
        report,
    };
    let names = planner.name_each_function();
    let packages = planner.planned.into_values().collect();
    let mut pins = Vec::new();
    for (SourceKey { url, reference }, opened) in planner.opened {
        if let Ok(OpenSource { commit, .. }) = opened {
            pins.push(PinnedSource { url, reference, commit });
        }
    }
    objects.set_package_names(names);
    (packages, pins)
}

impl<'a> Planner<'a> {
    /// Plans each function's Package, and gives their names in the order of the functions.
    fn name_each_function(&mut self) -> Vec<Option<String>> {
        let objects = self.objects;
        let declared: BTreeMap<_, _> = objects.packages.iter().map(|it| (it.document.name(), it)).collect();
        let mut classic: BTreeMap<&str, Option<String>> = BTreeMap::new();
        let names = objects.functions().map(|Object { object: function, document }| {
            let wanted = function.spec.package.packageref.name.as_str();
            if function.spec.executor() == ExecutorType::Container || wanted.is_empty() {
                return None;
            }
            if is_short_form(document) {
                let planned = self.short_form(document, &function.spec.environment.name);
                return self.or_report(planned, document, "/spec/package/subpath");
            }
            if objects.declared(DocumentKind::Package, wanted).is_none() {
                let problem = Problem::error(format!("Package {wanted:?} is not in the specs"));
                let problem = problem
                    .hint("declare it, or use package.subpath")
                    .maybe_hint(objects.nearest(DocumentKind::Package, wanted));
                self.report.push(problem.at(document.at("/spec/package/packageref/name")));
            }
            for field in ["buildcmd", "exclude", "ref"] {
                let pointer = format!("/spec/package/{field}");
                if document.get(&pointer).is_some() {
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

        let unused_packages = objects.all(DocumentKind::Package).filter(|it| !classic.contains_key(it.name()));
        let unused_archives =
            objects.all(DocumentKind::ArchiveUploadSpec).filter(|it| !self.used_archives.contains(it.name()));
        for unused in unused_packages.chain(unused_archives) {
            let message = format!("no function uses {} {:?}, so it is left out", unused.kind.name(), unused.name());
            self.report.push(Problem::warning(message).at(unused.at_name()));
        }
        names
    }

    fn or_report(&mut self, planned: Result<String>, document: &Document, pointer: &str) -> Option<String> {
        let located = |problem: Problem| if problem.at.is_some() { problem } else { problem.at(document.at(pointer)) };
        planned.map_err(|problem| self.report.push(located(*problem))).ok()
    }

    /// Plans the Package of a Function that names its files itself.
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
        let has_builder = declared.is_some_and(|it| !it.builder.image.is_empty());
        if let Some(code) = &function.code
            && field("subpath") == code.subpath()
            && field("url").is_empty()
            && !lone_file
        {
            let archive = code.archive(self.files, &include::exclusions(function, "/spec/package/exclude")?)?;
            // A recipe says itself whether there is a build. A handler for another Environment has none to ask.
            let is_built_by_environment = has_builder && code.environment.is_some() && code.recipe.runtime.is_none();
            let needs_build = !field("buildcmd").is_empty() || is_built_by_environment;
            let dependencies = self.dependencies_of(code, environment)?;
            return self.add(Content::Local(archive), needs_build, field("buildcmd"), environment, dependencies);
        }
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
                let at = function.at("/spec/package/url").without_text();
                let problem = Problem::error("the URL holds a password").at(at);
                return Err(problem.hint("the Repository's Secret also serves sources on its own host").into());
            }
            ("" | "git", url) => {
                let files = self.open(url, field("ref")).map_err(|it| it.at(function.at("/spec/package/url")))?;
                include::subpath(files, &files.root(), function, lone_file)?
            }
            _ => return Err(error("type", "the only type is git").hint("leave it out for this repository").into()),
        };
        let needs_build = !field("buildcmd").is_empty() || (has_builder && !archive.is_lone_file());
        self.add(Content::Local(archive), needs_build, field("buildcmd"), environment, None)
    }

    /// Plans the Package that installs a function's dependencies. Only their manifests and lock files decide its name.
    fn dependencies_of(&mut self, code: &Code, environment: &str) -> Result<Option<Dependencies>> {
        let Some(step) = &code.recipe.dependencies else { return Ok(None) };
        let manifests = Content::Local(code.manifests(self.files, step)?);
        let package = self.add(manifests, true, &format!("sh {INSTALL_SCRIPT}"), environment, None)?;
        Ok(Some(Dependencies { package, build_only: !step.needed_to_run }))
    }

    /// Opens another repository, once for each URL and reference.
    fn open(&mut self, url: &str, reference: &str) -> Result<&Files> {
        if self.opened.len() > limits::SOURCES {
            return Err(Problem::error(format!("the specs may name {} other repositories", limits::SOURCES)).into());
        }
        let key = SourceKey { url: url.to_owned(), reference: reference.to_owned() };
        let opened = self.opened.entry(key).or_insert_with(|| {
            let source = self.sources.open(url, if reference.is_empty() { None } else { Some(reference) });
            let source = source.map_err(|error| Problem::unreadable(url, &error))?;
            Ok(OpenSource { commit: source.commit, files: Files::new(source.tree)? })
        });
        opened.as_ref().map(|source| &source.files).map_err(Clone::clone)
    }

    /// Plans a Package that the specs declare, as Fission's do.
    fn classic(&mut self, package: &'a Object<'a, Arc<Package>>, environment: &str) -> Result<String> {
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
            let Some(upload) = self.objects.declared(DocumentKind::ArchiveUploadSpec, name) else {
                let problem = Problem::error(format!("ArchiveUploadSpec {name:?} is not in the specs")).at(at());
                return Err(problem
                    .hint("declare it")
                    .maybe_hint(self.objects.nearest(DocumentKind::ArchiveUploadSpec, name))
                    .into());
            };
            let archive = include::upload_spec(self.files, self.base, upload, self.report);
            Content::Local(archive.map_err(|it| if it.at.is_some() { *it } else { it.at(upload.at("/include")) })?)
        } else {
            if archive.literal.0.is_empty() && !archive.url.is_empty() && archive.checksum.sum.is_empty() {
                let problem = Problem::warning("with no checksum, what this URL serves can change without a commit");
                self.report.push(problem.at(at()).hint("add checksum: {type: sha256, sum: …}"));
            }
            if archive.image().is_some_and(|image| !image.has_digest()) {
                let problem = Problem::warning("with no digest, this tag may name other code in another cluster");
                let at = document.at(&format!("/spec/{field}/oci/image"));
                self.report.push(problem.at(at).hint("add digest: sha256:…"));
            }
            Content::Given(archive.clone())
        };
        let environment = if spec.environment.name.is_empty() { environment } else { &spec.environment.name };
        self.add(content, needs_build, &spec.buildcmd, environment, None)
    }

    /// Names a Package after all that decides its content, and adds it to the plan.
    fn add(
        &mut self,
        content: Content,
        needs_build: bool,
        buildcmd: &str,
        environment: &str,
        dependencies: Option<Dependencies>,
    ) -> Result<String> {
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
                pinned.builder = Some(declared.effective_builder());
                pinned.keeparchive = declared.keeparchive;
                pinned.imagepullsecret = declared.imagepullsecret.clone();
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
            Content::Given(mut archive) => {
                let identity = sha256_of_json(&archive);
                if !archive.is_image() {
                    // The API server refuses an image beside a URL, and the reader has warned that it has no effect.
                    archive.oci.0.clear();
                }
                *(if needs_build { &mut spec.source } else { &mut spec.deployment }) = archive;
                (identity, None)
            }
        };
        // Where the specs declare no Environment, the cluster's builds it, and only its name is known.
        let clusters_builder = if pinned.builder.is_none() { Some(environment) } else { None };
        let build =
            if needs_build { Some((&pinned, buildcmd, clusters_builder, &self.options.build_context)) } else { None };
        pinned.key = sha256_of_json(&(identity, build));
        let built_as = if needs_build { self.name_where_built(&pinned.key, dependencies.as_ref()) } else { None };
        if built_as.is_some() {
            // What the Repository built itself before it began to follow must not stand in for a copy.
            pinned.key = sha256_of_json(&(&pinned.key, &built_as));
        }
        if let Some(dependencies) = dependencies {
            pinned.key = sha256_of_json(&(&pinned.key, &dependencies));
            pinned.dependencies = Some(dependencies);
        }

        let name = format!("{}-{}", self.options.repository, &pinned.key[..KEY_DIGITS]);
        spec.pinned = Some(pinned);
        let labels = Some([(names::REPOSITORY.into(), self.options.repository.clone())].into());
        let metadata =
            ObjectMeta { name: Some(name.clone()), namespace: Some(namespace), labels, ..ObjectMeta::default() };
        let package = Box::new(Package { metadata, spec, status: None });
        self.planned.entry(name.clone()).or_insert(PlannedPackage { package, local, needs_build, built_as });
        Ok(name)
    }

    /// The name that [`Self::add`] gave a Package in the Repository that built it, if that is another.
    fn name_where_built(&self, key: &str, dependencies: Option<&Dependencies>) -> Option<String> {
        let repository = self.options.built_by.as_ref()?;
        let key = match dependencies {
            Some(own) => {
                let package = self.planned.get(&own.package)?.built_as.clone()?;
                sha256_of_json(&(key, Dependencies { package, build_only: own.build_only }))
            }
            None => key.to_owned(),
        };
        Some(format!("{repository}-{}", &key[..KEY_DIGITS]))
    }
}

fn has_password(url: &str) -> bool {
    let login = url.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once('@'));
    login.is_some_and(|(login, _)| login.contains(':'))
}
