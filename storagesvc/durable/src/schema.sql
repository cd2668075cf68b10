-- Version 1, but for the tables of runs. Times are milliseconds since 1970.
-- Large columns come last, as SQLite reads a row from its start.

CREATE TABLE counters (
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE queues (
    id BIGINT NOT NULL PRIMARY KEY,
    namespace TEXT NOT NULL,
    track TEXT NOT NULL,
    name TEXT NOT NULL,
    max_running BIGINT NOT NULL
);

CREATE TABLE jobs (
    id TEXT NOT NULL PRIMARY KEY,
    seq BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    track TEXT NOT NULL,
    release_name TEXT,
    origin TEXT NOT NULL,
    target TEXT NOT NULL,
    -- The run that it is a step of.
    run TEXT,
    -- A digest of its scope, function and dedup key, while it is unfinished.
    dedup TEXT,
    depth BIGINT NOT NULL,
    queue BIGINT NOT NULL,
    status TEXT NOT NULL,
    -- What its queue is ordered by. That is its due time, but an event keeps the place that it was given.
    place BIGINT NOT NULL,
    due_at BIGINT NOT NULL,
    -- The number of the try that is under way or comes next.
    attempt BIGINT NOT NULL,
    lost_leases BIGINT NOT NULL DEFAULT 0,
    not_runs BIGINT NOT NULL DEFAULT 0,
    -- That of its last lease, until that is settled.
    token BIGINT,
    lease_until BIGINT,
    enqueued_at BIGINT NOT NULL,
    expires_at BIGINT,
    finished_at BIGINT,
    reason TEXT,
    last_error TEXT,
    work_bytes BIGINT NOT NULL,
    answer_bytes BIGINT NOT NULL DEFAULT 0,
    rules TEXT NOT NULL,
    work BLOB,
    answer BLOB
);
CREATE INDEX jobs_pending ON jobs (queue, place, seq) WHERE status = 'pending';
CREATE INDEX jobs_running ON jobs (queue) WHERE status = 'running';
CREATE INDEX jobs_finished ON jobs (status, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_by_run ON jobs (run) WHERE run IS NOT NULL;
CREATE INDEX jobs_by_namespace ON jobs (namespace, status, seq) WHERE run IS NULL;
-- The second condition keeps PostgreSQL from taking it for a listing that names no target.
CREATE INDEX jobs_by_target ON jobs (namespace, target, status, seq) WHERE run IS NULL AND target <> '';
CREATE UNIQUE INDEX jobs_by_dedup ON jobs (dedup) WHERE dedup IS NOT NULL;

CREATE TABLE events (
    id TEXT NOT NULL PRIMARY KEY,
    namespace TEXT NOT NULL,
    track TEXT NOT NULL,
    -- The track if it is a preview's. All other tracks of a namespace number a topic's events together.
    preview TEXT NOT NULL,
    topic TEXT NOT NULL,
    seq BIGINT NOT NULL,
    published_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    size BIGINT NOT NULL,
    content_type TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX events_by_topic ON events (namespace, preview, topic, seq);
CREATE INDEX events_by_expiry ON events (expires_at);

CREATE TABLE keyspaces (
    id BIGINT NOT NULL PRIMARY KEY,
    namespace TEXT NOT NULL,
    track TEXT NOT NULL,
    name TEXT NOT NULL,
    key_count BIGINT NOT NULL,
    size BIGINT NOT NULL
);
CREATE UNIQUE INDEX keyspaces_by_name ON keyspaces (namespace, name, track);

CREATE TABLE entries (
    keyspace BIGINT NOT NULL,
    key BLOB NOT NULL,
    version BIGINT NOT NULL,
    expires_at BIGINT,
    size BIGINT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (keyspace, key)
);
CREATE INDEX entries_by_expiry ON entries (expires_at) WHERE expires_at IS NOT NULL;
