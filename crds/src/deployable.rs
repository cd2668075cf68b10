//! What a kind must say about itself to be part of a Release.

use serde_json::Value;

use crate::definitions::Definition;
use crate::validate::Validate;
use crate::{Kind, PreviewScope};

/// A kind that specs can declare and a Release can hold. Each kind implements this in its own file.
///
/// Other crates reach these rules through [`Kind`] and [`crate::Member`], so none of them keeps a list of kinds.
pub(crate) trait Deployable: Validate + Sized {
    /// The object under which `meitner status` shows one of this kind. With none, it is shown under its Repository.
    const PARENT: Option<ParentField>;

    /// The CustomResourceDefinition, unless the kind is built into Kubernetes.
    fn definition() -> Option<Definition>;

    /// Whether a manifest has all that it needs to stand by itself.
    ///
    /// In an overlay, this tells a new object from a patch whose name is mistyped.
    fn is_complete(manifest: &Value) -> bool;

    /// Fills in what a manifest may leave out. The object is already in the Repository's namespace.
    fn normalize(&mut self) {}

    /// The fields that are set and have no effect, as dotted paths below `spec`.
    ///
    /// A field is not named while it has the default that the `fission` CLI writes, such as `concurrency: 500`.
    fn ignored_fields(&self) -> Vec<&'static str>;

    /// The functions that the object calls, each of which must be in the same specs.
    fn calls(&self) -> Vec<FunctionCall<'_>>;

    /// The Workflows that the object starts runs of, each of which must be in the same specs.
    fn starts(&self) -> Vec<WorkflowStart<'_>> {
        Vec::new()
    }

    /// What the object becomes in a preview, or `None` if previews leave it out. The caller changes its namespace.
    ///
    /// A preview must not touch production, so whatever acts on what comes from outside the preview is left out.
    fn for_preview(self, scope: &PreviewScope) -> Option<Self>;
}

/// The field in which an object names the object that it belongs to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ParentField {
    /// The kind of the named object.
    pub kind: Kind,
    /// The field, as a JSON pointer.
    pub pointer: &'static str,
}

/// A place where an object names a function to call.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct FunctionCall<'a> {
    /// The name of the function.
    pub function: &'a str,
    /// The field that names it, as a JSON pointer.
    pub pointer: String,
    /// Whether the name is that field's key, and not its value.
    pub is_key: bool,
}

/// A place where an object names a Workflow to start a run of.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct WorkflowStart<'a> {
    /// The name of the Workflow.
    pub workflow: &'a str,
    /// The field that names it, as a JSON pointer.
    pub pointer: String,
}

/// Whether a manifest has a field at every one of the JSON pointers.
pub(crate) fn has_all(manifest: &Value, pointers: &[&str]) -> bool {
    pointers.iter().all(|pointer| manifest.pointer(pointer).is_some())
}

/// Whether a manifest has a field at one or more of the JSON pointers.
pub(crate) fn has_any(manifest: &Value, pointers: &[&str]) -> bool {
    pointers.iter().any(|pointer| manifest.pointer(pointer).is_some())
}

/// The names of those fields whose condition holds.
pub(crate) fn names_where(fields: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<&'static str> {
    fields.into_iter().filter(|(_, holds)| *holds).map(|(name, _)| name).collect()
}
