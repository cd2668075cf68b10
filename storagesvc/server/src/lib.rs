//! The archive store and its pruner.
