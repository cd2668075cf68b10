//! The Secrets in files named `*.sops.yaml`. The reader has no key, so it sees only names and ciphertext.

use std::collections::{BTreeMap, BTreeSet};

use meitner_crds::Bundle;
use meitner_crds::secret::{EncryptedSecret, MAX_NAME_LENGTH, versioned_name};
use meitner_crds::validate::{is_data_key, is_subdomain};
use meitner_sops::{Listing, SopsFile, is_sops_file};

use crate::files::{self, Dir, Files, Item};
use crate::problem::Report;
use crate::{Options, PlannedPackage, Problem, Tree, limits, yaml};

/// The file of variables that `meitner dev` reads, at the top of the directory that it follows.
pub const ENV_FILE: &str = ".env";

/// A Secret in Git, and the other files that have one of its name.
struct Declared {
    secret: EncryptedSecret,
    rivals: Vec<String>,
}

/// What an encrypted file shows with no key.
struct EncryptedFile {
    text: String,
    listings: Vec<Listing>,
    /// How many documents it has, of any kind.
    documents: usize,
}

/// The paths of the encrypted files of one overlay or, with `None`, of those outside all overlays.
///
/// `base` is the directory that holds the specs directory. It is empty, or ends in a slash.
pub fn secret_files<'a>(tree: &'a dyn Tree, base: &str, overlay: Option<&str>) -> Vec<&'a str> {
    let is_chosen = |path: &str| {
        let Some(below) = path.strip_prefix(base) else { return false };
        let of_overlay = below.strip_prefix("overlays/").and_then(|rest| rest.split_once('/')).map(|(name, _)| name);
        of_overlay == overlay && !path.rsplit('/').next().is_some_and(crate::read::is_editor_or_os_file)
    };
    tree.entries()
        .iter()
        .map(|entry| entry.path.as_str())
        .filter(|path| is_sops_file(path) && is_chosen(path))
        .collect()
}

/// Adds the Secrets that the bundle's objects use, and has those objects name their present versions.
///
/// An overlay's Secret takes the place of another of its name. A preview has only its overlay's, and a fork none.
pub(crate) fn add(
    files: &Files,
    tree: &dyn Tree,
    base: &str,
    options: &Options,
    bundle: &mut Bundle,
    report: &mut Report,
) {
    let mut declared = BTreeMap::new();
    if options.preview.is_none() {
        declared = read_all(files, &secret_files(tree, base, None), options, report);
    }
    if options.overlay.is_some() && !options.preview.as_ref().is_some_and(|preview| preview.is_fork) {
        declared.extend(read_all(files, &secret_files(tree, base, options.overlay.as_deref()), options, report));
    }
    if declared.is_empty() {
        return;
    }
    let mut used = BTreeSet::new();
    bundle.rename_secrets(&mut |name| {
        if let Some(found) = declared.get(name) {
            used.insert(std::mem::replace(name, found.secret.versioned_name.clone()));
        }
    });
    for (name, Declared { secret, rivals }) in declared {
        let path = &secret.path;
        if !used.contains(&name) {
            let problem = Problem::warning(format!("nothing uses Secret {name} of {path}, so it is not deployed"));
            report.push(problem.hint("list it in a function's secrets; builds and image pulls cannot use it"));
        } else if let Some(rival) = rivals.first() {
            let problem = Problem::error(format!("Secret {name} is in both {path} and {rival}"));
            report.push(problem.hint("remove one, or move it into an overlay"));
        } else {
            bundle.secrets.push(secret);
        }
    }
}

/// Warns of a `.env` that was committed, and that apps leave out of their archives.
pub(crate) fn check_env_file(base: &Dir, packages: &[PlannedPackage], report: &mut Report) {
    if !base.names().contains(&ENV_FILE) {
        return;
    }
    let path = format!("{}{ENV_FILE}", base.path);
    let archives = packages.iter().filter_map(|package| package.local.as_ref()?.zipped_files());
    if !archives.flat_map(BTreeMap::values).any(|file| file.path == path) {
        let problem = Problem::warning(format!("{path} is in Git, and no app gets it"));
        report.push(problem.hint("move its values to `env` or `meitner secret set`, or list it in `include`"));
    }
}

fn read_all(files: &Files, paths: &[&str], options: &Options, report: &mut Report) -> BTreeMap<String, Declared> {
    let mut declared = BTreeMap::<String, Declared>::new();
    let mut bytes = 0;
    for path in paths {
        let Some(EncryptedFile { text, listings, documents }) = report.value_of(read(files, path)) else { continue };
        if listings.is_empty() {
            report.push(Problem::warning(format!("{path} holds no Secret, and is skipped")));
        } else if documents > listings.len() {
            report.push(Problem::warning(format!("{path} has a document whose kind is not Secret, which is skipped")));
        }
        bytes += text.len() * listings.len().max(1);
        if bytes > limits::SECRETS_BYTES {
            let limit = limits::SECRETS_BYTES >> 20;
            report.push(Problem::error(format!("with {path}, the encrypted Secrets take more than {limit} MiB")));
            break;
        }
        for Listing { name, keys } in listings {
            if let Some(first) = declared.get_mut(&name) {
                first.rivals.push(path.to_string());
                continue;
            }
            let versioned_name = versioned_name(&options.repository, &name, &keys);
            let secret = EncryptedSecret {
                name: name.clone(),
                versioned_name,
                keys,
                path: path.to_string(),
                text: text.clone(),
            };
            declared.insert(name, Declared { secret, rivals: Vec::new() });
        }
    }
    declared
}

/// Reads an encrypted file. No problem quotes a line of it, which might hold a value.
fn read(files: &Files, path: &str) -> files::Result<EncryptedFile> {
    let invalid = |cause: String| Box::new(Problem::error(format!("{path}: {cause}")));
    let Some(Item::File(file)) = files.open(&files.root(), path)? else {
        return Err(invalid("it is not a file".into()));
    };
    if file.entry.size > limits::OBJECT_BYTES as u64 {
        return Err(invalid(format!("it is larger than {} MiB", limits::OBJECT_BYTES >> 20)));
    }
    let text = yaml::decode_text(path, &file.read()?)?;
    let parsed = SopsFile::parse(path, &text).map_err(|error| invalid(error.to_string()))?;
    let listings = parsed.secrets();
    for Listing { name, keys } in &listings {
        if let Some(why) = why_invalid_secret(name, keys.keys().map(String::as_str)) {
            return Err(invalid(why));
        }
    }
    Ok(EncryptedFile { text, listings, documents: parsed.document_count() })
}

/// Why a Secret in Git cannot have this name, or one of these keys.
pub fn why_invalid_secret<'a>(name: &str, keys: impl IntoIterator<Item = &'a str>) -> Option<String> {
    if !is_subdomain(name) || name.len() > MAX_NAME_LENGTH {
        let rule = format!("up to {MAX_NAME_LENGTH} lower-case letters, digits, `-` and `.`");
        return Some(format!("{name:?} is not the name of a Secret; use {rule}"));
    }
    let key = keys.into_iter().find(|key| !is_data_key(key))?;
    Some(format!("{key:?} is not a valid key; use letters, digits, `-`, `_` and `.`"))
}
