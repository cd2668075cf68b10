//! The durable store: jobs, topics, state and runs, in SQLite or PostgreSQL.
