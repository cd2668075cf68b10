//! What the runtime serves: live Releases and plain objects, as one snapshot.
