//! What a run may use. The interpreter runs on the store's only writer, so each of its calls must be short.

/// The size of a document as JSON. The joined results of a Parallel or a Map state are one too.
pub const MAX_DOCUMENT_BYTES: usize = 8 << 20;
/// The values in a document, at any depth. With [`MAX_DOCUMENT_OBJECTS`], it bounds the memory of a parsed one.
pub const MAX_DOCUMENT_VALUES: usize = 500_000;
/// How many of those values may be objects.
pub const MAX_DOCUMENT_OBJECTS: usize = 100_000;
/// How deep a document is nested. It leaves room for messages around it, as serde_json reads 128 levels.
pub const MAX_DOCUMENT_DEPTH: usize = 100;
/// The items of a Map.
pub const MAX_ITEMS: usize = 10_000;
/// The states that a run enters, with those of its branches.
pub const MAX_TRANSITIONS: u32 = 250_000;
/// The bytes that paths with wildcards, slices or filters look at between two steps. Each counts its whole document.
pub const MAX_SEARCHED_BYTES: usize = 32 << 20;
/// The size of an error's cause. A longer one is cut.
pub const MAX_CAUSE_BYTES: usize = 64 << 10;
