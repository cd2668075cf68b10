//! Functions on Kubernetes, deployed by git push.

fn main() {}
