//! The sidecar that loads a function into its pod, and the builder.
