//! The spec files of the last commit, so that the next has only its changed ones parsed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::document::{Document, depth};
use crate::files::File;
use crate::kind::DocumentKind;
use crate::objects::Typed;
use crate::yaml::{Budget, Origin};
use crate::{BlobId, limits};

/// The fields that are read from documents in every commit. To read any other, a kept document is parsed again.
const OFTEN_READ: [&str; 12] = [
    "/metadata/name",
    "/name",
    "/include",
    "/exclude",
    "/rootdir",
    "/spec/package/packageref/name",
    "/spec/package/subpath",
    "/spec/package/type",
    "/spec/package/url",
    "/spec/package/ref",
    "/spec/package/buildcmd",
    "/spec/package/exclude",
];

/// What was learnt from the files of one tree.
#[derive(Clone, Default)]
pub struct Parsed {
    /// The spec files, by path. A file with an error or a warning is left out.
    files: HashMap<String, Arc<ParsedFile>>,
    /// The files that have the size of a Git LFS pointer, and are none.
    pub(crate) non_pointers: Arc<HashSet<BlobId>>,
}

struct ParsedFile {
    id: BlobId,
    documents: Vec<Arc<KeptDocument>>,
    /// What it counts against the limits.
    cost: Budget,
}

/// A document as its file has it.
pub(crate) struct KeptDocument {
    pub kind: DocumentKind,
    pub origin: Origin,
    /// Its typed object, once that was made with nothing to report.
    pub typed: OnceLock<Typed>,
    /// Its value as text, which takes a tenth of the memory.
    json: String,
    /// Those of [`OFTEN_READ`] that it has.
    fields: Box<[(&'static str, Value)]>,
}

impl KeptDocument {
    fn of(document: &Document) -> Self {
        let fields = OFTEN_READ.into_iter().filter_map(|pointer| Some((pointer, document.get(pointer)?.clone())));
        Self {
            kind: document.kind,
            origin: document.origin.clone(),
            typed: OnceLock::new(),
            json: document.value().to_string(),
            fields: fields.collect(),
        }
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).expect("it was written as JSON, and is not too deep to read")
    }

    /// What the document has at a JSON pointer. The outer `None` means that only [`Self::value`] can tell.
    pub fn field(&self, pointer: &str) -> Option<Option<&Value>> {
        match self.fields.iter().find(|(known, _)| *known == pointer) {
            Some((_, value)) => Some(Some(value)),
            None if OFTEN_READ.contains(&pointer) => Some(None),
            None => None,
        }
    }
}

impl Parsed {
    /// Keeps a file's documents. It also shrinks their origins, in place.
    pub(crate) fn keep(&mut self, file: &File, documents: &mut [Document], cost: Budget) {
        if documents.iter().any(|document| depth(document.value()) > limits::NESTING) {
            return;
        }
        Origin::shrink(documents.iter_mut().map(|document| &mut document.origin));
        let mut all = Vec::with_capacity(documents.len());
        for document in documents {
            let kept = Arc::new(KeptDocument::of(document));
            document.kept = Some(kept.clone());
            all.push(kept);
        }
        self.files.insert(file.path.clone(), Arc::new(ParsedFile { id: file.entry.id, documents: all, cost }));
    }

    /// Takes a file over from `earlier` and gives its documents, unless it has changed.
    pub(crate) fn reuse(&mut self, file: &File, earlier: &Self, budget: &mut Budget) -> Option<Vec<Document>> {
        let known = earlier.files.get(&file.path).filter(|known| known.id == file.entry.id)?;
        *budget = budget.less(known.cost);
        self.files.insert(file.path.clone(), known.clone());
        Some(known.documents.iter().map(Document::reused).collect())
    }
}
