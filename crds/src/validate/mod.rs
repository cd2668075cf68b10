//! The rules that a resource must keep.
