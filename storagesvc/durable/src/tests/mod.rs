//! The conformance suite. Each test runs on SQLite and on PostgreSQL, with a clock that it moves.

mod databases;
mod durability;
pub mod harness;
mod jobs;
mod leases;
mod replicas;
mod state;
mod topics;
mod upkeep;
mod waits;
