//! The reconciler: takes a commit to a live Release.
