//! Git mirrors, commit signatures and webhooks.
