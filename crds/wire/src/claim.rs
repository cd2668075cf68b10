//! Signing and encrypting a claim on a pod.
