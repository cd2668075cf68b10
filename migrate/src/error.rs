//! Why a migration cannot be planned or carried out.

use std::time::Duration;

use crate::plan::{Namespaces, join};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a migration cannot be planned or carried out.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A call to the API server failed.
    #[error(transparent)]
    Api(Box<kube::Error>),
    /// The cluster's Deployments cannot be listed.
    #[error("cannot look for Fission")]
    Search(#[source] Box<kube::Error>),
    /// No Deployment is Fission's.
    #[error("the cluster has no Fission")]
    NoFission,
    /// Each of these namespaces has an installation of Fission.
    #[error("the cluster has several Fissions, in {}", join(.0, ", "))]
    SeveralFissions(Namespaces),
    /// The namespace is not Fission's, and never was.
    #[error("Fission does not serve {namespace}; choose with --namespace: {}", join(.served, ", "))]
    NotServed {
        /// The namespace that was asked for.
        namespace: String,
        /// Those that Fission serves.
        served: Namespaces,
    },
    /// Meitner is not in this namespace, or shares it with Fission.
    #[error("install Meitner in a namespace of its own first; {0} does not have it")]
    NotInstalled(String),
    /// One object cannot be read or written.
    #[error("cannot {action}")]
    Object {
        /// What was tried, and on which object.
        action: String,
        /// Why it failed.
        source: BoxError,
    },
    /// The cluster or Meitner's controller API cannot be reached, or did not take an archive.
    #[error(transparent)]
    Client(#[from] meitner_client::Error),
    /// The archive that Fission's store gave is not the one that its Package describes.
    #[error("the {field} of Package {package} does not match its checksum")]
    Checksum {
        /// The name of the Package.
        package: String,
        /// `source` or `deployment`.
        field: &'static str,
    },
    /// The address of an uploaded archive has no id in it.
    #[error("storagesvc gave no id")]
    NoArchiveId,
    /// A change did not take effect in time.
    #[error("waited {} minutes for {what}", .waited.as_secs() / 60)]
    TimedOut {
        /// What was waited for.
        what: String,
        /// For how long.
        waited: Duration,
    },
    /// A step failed. Those before it are done.
    #[error("cannot {step}; the same command goes on from here")]
    Step {
        /// The step, as it prints.
        step: String,
        /// Why it failed.
        source: Box<Error>,
    },
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Api(Box::new(error))
    }
}
