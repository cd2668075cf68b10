//! A client for the archive store.
