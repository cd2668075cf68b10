//! The spec files of the last commit, so that the next has only its changed ones parsed.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use crate::BlobId;
use crate::document::Document;
use crate::files::File;
use crate::kind::DocumentKind;
use crate::objects::Typed;
use crate::yaml::{Budget, Origin};

/// The parsed spec files of one tree, by path. A file with an error or a warning is left out.
#[derive(Clone, Default)]
pub struct Parsed(HashMap<String, Arc<ParsedFile>>);

struct ParsedFile {
    id: BlobId,
    documents: Vec<ParsedDocument>,
    /// What it counts against the limits.
    cost: Budget,
}

struct ParsedDocument {
    kind: DocumentKind,
    /// Its value as text, which takes a tenth of the memory.
    json: String,
    origin: Origin,
    typed: Arc<OnceLock<Typed>>,
}

impl Parsed {
    /// Keeps a file's documents. It also shrinks their origins, in place.
    pub(crate) fn keep(&mut self, file: &File, documents: &mut [Document], cost: Budget) {
        Origin::shrink(documents.iter_mut().map(|document| &mut document.origin));
        let keep = |document: &mut Document| ParsedDocument {
            kind: document.kind,
            json: document.value.to_string(),
            origin: document.origin.clone(),
            typed: document.kept.insert(Arc::default()).clone(),
        };
        let documents = documents.iter_mut().map(keep).collect();
        self.0.insert(file.path.clone(), Arc::new(ParsedFile { id: file.entry.id, documents, cost }));
    }

    /// Takes a file over from `earlier` and gives its documents, unless it has changed.
    pub(crate) fn reuse(&mut self, file: &File, earlier: &Self, budget: &mut Budget) -> Option<Vec<Document>> {
        let known = earlier.0.get(&file.path).filter(|known| known.id == file.entry.id)?;
        let documents = known.documents.iter().map(|ParsedDocument { kind, json, origin, typed }| {
            let mut document = Document::new(*kind, serde_json::from_str(json).ok()?, origin.clone());
            document.kept = Some(typed.clone());
            Some(document)
        });
        let documents = documents.collect::<Option<_>>()?;
        *budget = budget.less(known.cost);
        self.0.insert(file.path.clone(), known.clone());
        Some(documents)
    }
}
