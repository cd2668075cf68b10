//! Meitner's labels and annotations.

/// Label: the Repository that an object comes from.
pub const REPOSITORY: &str = "meitner.dev/repository";
/// Label on a Secret: the Repository that decrypted it from Git.
pub const DECRYPTED_BY: &str = "meitner.dev/decrypted-by";
/// Annotation: the proof that a Repository owns an object. See [`crate::owner`].
pub const OWNER: &str = "meitner.dev/owner";
/// Annotation: the digest of the object as the commit has it.
pub const APPLIED: &str = "meitner.dev/applied";
/// Annotation, set by a user: serve this Git-owned object as edited, and do not heal it.
pub const DETACHED: &str = "meitner.dev/detached";
/// Annotation, set by a user: the name of the Repository that may take this object over.
pub const ADOPT: &str = "meitner.dev/adopt";
/// Annotation on a Function: other namespaces, comma-separated, under whose paths its secrets and configs also appear.
pub const PATH_NAMESPACES: &str = "meitner.dev/path-namespaces";
/// Annotation on a Function: no file describes it. It is the app of a repository with no specs and no `meitner.yaml`.
pub const DETECTED: &str = "meitner.dev/detected";
/// Annotation on a pod: the id of the stored archive that it runs.
pub const ARCHIVE: &str = "meitner.dev/archive";

/// Annotation on a Repository: a [`crate::RollbackRequest`].
pub const ROLLBACK: &str = "meitner.dev/rollback";
/// Annotation on a Repository: a [`crate::RolloutRequest`].
pub const ROLLOUT: &str = "meitner.dev/rollout";
/// Annotation on a Repository that follows another: the commit that it may take.
pub const PROMOTE: &str = "meitner.dev/promote";
/// Annotation on a Package whose archive was promoted: the name of the Package that built it.
pub const BUILT_AS: &str = "meitner.dev/built-as";
/// Label on the pod of a fork's build, by which a NetworkPolicy keeps it from production.
pub const FORK: &str = "meitner.dev/fork";
/// Annotation on a Repository: the commit whose large deletion may go ahead. On a Preview: the fork's commit that may run.
pub const APPROVE: &str = "meitner.dev/approve";
/// Annotation on a Repository: a new value fetches at once and tries a failed commit again.
pub const SYNC: &str = "meitner.dev/sync";

/// Annotation on a Repository: how a standby reconciler passes a webhook on to the leader.
pub const WEBHOOK: &str = "meitner.dev/webhook";
/// Annotation on a Namespace: the Repository, as `namespace/name`, whose previews run there.
pub const PREVIEWS_OF: &str = "meitner.dev/previews-of";
/// Label on every pod of a preview namespace: its preview's subject, or nothing while it waits in a pool.
pub const SANDBOX: &str = "meitner.dev/sandbox";
/// Annotation on a Package: a new value builds it again.
pub const REBUILD: &str = "meitner.dev/rebuild";

/// The Secret with the key that signs the components' calls to each other.
pub const INTERNAL_AUTH_SECRET: &str = "fission-internal-auth";

/// Annotation that `fission spec apply` writes: the `uid` of the DeploymentConfig.
pub const FISSION_UID: &str = "fission-uid";
