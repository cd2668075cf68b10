//! Signatures and grants for calls between components.
