//! Functions and builds as child processes, for use with no cluster.
