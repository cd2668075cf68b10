//! What the components of Meitner say to each other, and how they sign it.
//!
//! The sidecar links this crate, so it depends on nothing heavy.

#![warn(missing_docs)]

pub mod api_keys;
pub mod auth;
pub mod calls;
pub mod cause;
pub mod claim;
pub mod digest;
pub mod fetcher;
pub mod history;
pub mod image;
pub mod link;
pub mod logs;
pub mod receipt;
pub mod rollout;
pub mod seal;
pub mod site;
pub mod state;
pub mod traffic;
pub mod wasm;

/// Marks an answer as the router's own, and names the component at fault. The router takes it out of every answer of a
/// function.
pub const COMPONENT_HEADER: &str = "x-fission-component";
/// With the value `async`, asks the router to store a call, and to answer before it runs.
pub const INVOKE_MODE_HEADER: &str = "x-fission-invoke-mode";
/// Makes a component's request for a job or a run repeatable: all requests with one value start the same work.
pub const WORK_ID_HEADER: &str = "x-meitner-work-id";
/// The headers with ids that all namespaces share. The router obeys them in any signed call, so a component must never
/// pass on one that a user has written.
pub const ID_HEADERS: [&str; 2] = [WORK_ID_HEADER, receipt::HEADER];
