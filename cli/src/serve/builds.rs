//! The build manager, which runs in the leading reconciler.
