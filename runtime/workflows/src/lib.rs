//! Decides what a workflow's run does next.
