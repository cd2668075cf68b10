//! What the reader refuses to go past. `docs/specs.md` lists the same figures.

const MIB: u64 = 1 << 20;

pub const REPOSITORY_FILES: usize = 500_000;
pub const REPOSITORY_BYTES: u64 = 4096 * MIB;
/// Other repositories that one commit may name.
pub const SOURCES: usize = 100;

/// One spec or overlay file.
pub const SPEC_FILE_BYTES: u64 = 16 * MIB;
/// All spec and overlay files together, with their aliases expanded.
pub const SPEC_BYTES: u64 = 64 * MIB;
pub const SPEC_NODES: usize = 3_000_000;
/// Values in one YAML document, with its aliases expanded.
pub const DOCUMENT_NODES: usize = 500_000;
pub const NESTING: usize = 64;
/// Aliases in one YAML document.
pub const ALIASES: usize = 10_000;
pub const OBJECTS: usize = 50_000;
/// One object as JSON. Kubernetes stores none that is much larger.
pub const OBJECT_BYTES: usize = 1 << 20;

/// One archive, before compression.
pub const ARCHIVE_BYTES: u64 = 2048 * MIB;
pub const ARCHIVE_FILES: usize = 200_000;
pub const DIRECTORY_DEPTH: usize = 128;
/// Links followed to reach one file.
pub const LINKS: usize = 16;
/// Directory entries visited for all archives together.
pub const VISITS: usize = 20_000_000;

/// Routes that are compared with the patterns of others, to find those that can never match. The rest pass unseen.
pub const ROUTE_COMPARISONS: usize = 200;

/// Errors, and warnings, that are reported. The rest are counted.
pub const PROBLEMS: usize = 1000;
