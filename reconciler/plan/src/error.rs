//! Why a track cannot move on.

/// A failure as it is shown in a condition and in an Event.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ReconcileError {
    /// The condition's reason, such as `GitUnreachable`.
    pub reason: &'static str,
    /// The cause, for a person.
    pub message: String,
    /// Whether it may end by itself. Only an error that does not can fail a Release.
    pub is_transient: bool,
}

impl ReconcileError {
    /// An error that may end by itself, such as an outage.
    pub fn transient(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), is_transient: true }
    }

    /// An error that lasts until someone changes the commit or the Repository.
    pub fn permanent(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), is_transient: false }
    }
}
