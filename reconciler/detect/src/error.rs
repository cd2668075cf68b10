//! Why detection gives no recipe.

use crate::ReadError;

/// Why detection gives no recipe.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A file could not be read.
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// A file of the app is malformed.
    #[error("{message}")]
    Malformed {
        /// The file, from the repository's root.
        path: String,
        /// The line, from 1, if it is known.
        line: Option<usize>,
        /// What is wrong.
        message: String,
    },
    /// The directory holds no sign of any app.
    #[error("{message}")]
    NoApp {
        /// What was looked for.
        message: String,
        /// What to write in `meitner.yaml`.
        hint: String,
    },
    /// There is an app, but its files do not say enough.
    #[error("{message}")]
    Undecided {
        /// What cannot be told.
        message: String,
        /// What to write in `meitner.yaml`.
        hint: String,
    },
}

impl Error {
    /// What the user can do about it.
    pub fn hint(&self) -> Option<&str> {
        match self {
            Self::NoApp { hint, .. } | Self::Undecided { hint, .. } => Some(hint),
            Self::Unreadable(_) | Self::Malformed { .. } => None,
        }
    }
}
