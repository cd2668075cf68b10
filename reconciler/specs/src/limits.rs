//! What the reader refuses to go past. `docs/specs.md` lists the same figures.

const MIB: u64 = 1 << 20;

/// The most files in one repository.
pub const REPOSITORY_FILES: usize = 500_000;
/// The most bytes in all files of one repository.
pub const REPOSITORY_BYTES: u64 = 4096 * MIB;
/// The most other repositories that one commit may name.
pub const SOURCES: usize = 100;

/// The size of the largest spec or overlay file.
pub const SPEC_FILE_BYTES: u64 = 16 * MIB;
/// The most bytes in all spec and overlay files together, with their aliases expanded.
pub const SPEC_BYTES: u64 = 64 * MIB;
/// The most values in all spec and overlay files together.
pub const SPEC_NODES: usize = 3_000_000;
/// The most values in one YAML document, with its aliases expanded.
pub const DOCUMENT_NODES: usize = 500_000;
/// The most levels in one YAML document.
pub const NESTING: usize = 64;
/// The most aliases in one YAML document.
pub const ALIASES: usize = 10_000;
/// The most objects in all spec and overlay files together.
pub const OBJECTS: usize = 50_000;
/// The size of the largest object, as JSON. Kubernetes stores none that is much larger.
pub const OBJECT_BYTES: usize = 1 << 20;
/// The encrypted files of the specs, or of one overlay. A file counts once for each Secret in it.
pub const SECRETS_BYTES: usize = 16 << 20;

/// The size of the largest archive, before compression.
pub const ARCHIVE_BYTES: u64 = 2048 * MIB;
/// The most files in one archive.
pub const ARCHIVE_FILES: usize = 200_000;
/// The most directories inside each other.
pub const DIRECTORY_DEPTH: usize = 128;
/// The most links that are followed to reach one file.
pub const LINKS: usize = 16;
/// The most directory entries that are visited for all archives together.
pub const VISITS: usize = 20_000_000;

/// The most routes that are compared with the patterns of others, to find those that can never match.
pub const ROUTE_COMPARISONS: usize = 200;

/// The most errors, and the most warnings, that are reported. The rest are counted.
pub const PROBLEMS: usize = 1000;
