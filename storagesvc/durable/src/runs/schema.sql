-- Each Workflow that some run follows, once.
CREATE TABLE run_definitions (
    digest TEXT PRIMARY KEY,
    definition TEXT NOT NULL
);

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    seq BIGINT NOT NULL,
    namespace TEXT NOT NULL,
    track TEXT NOT NULL,
    workflow TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    release_name TEXT,
    definition TEXT NOT NULL,
    phase TEXT NOT NULL,
    error_type TEXT,
    cause TEXT,
    last_event BIGINT NOT NULL,
    finished_at BIGINT,
    -- While it is unfinished: the digest of its dedup key, and the earlier of its timeout and the end of its Wait.
    dedup TEXT,
    due_at BIGINT,
    -- Once it is finished: when it is deleted, and the runs of which only the newest keep_count are kept.
    delete_at BIGINT,
    keep_group TEXT,
    keep_count BIGINT,
    bytes BIGINT NOT NULL,
    progress TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX runs_by_seq ON runs (seq);
CREATE INDEX runs_by_namespace ON runs (namespace, seq);
CREATE INDEX runs_by_definition ON runs (definition);
CREATE INDEX runs_by_dedup ON runs (dedup) WHERE dedup IS NOT NULL;
CREATE INDEX runs_due ON runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX runs_to_delete ON runs (delete_at) WHERE delete_at IS NOT NULL;
CREATE INDEX runs_by_keep_group ON runs (keep_group, finished_at, seq) WHERE keep_group IS NOT NULL;

-- The branches that have begun, of the Parallel or Map state that a run is in. A finished one has only its output.
CREATE TABLE run_branches (
    run TEXT NOT NULL,
    branch BIGINT NOT NULL,
    state TEXT,
    -- The run's id and the name of the event that the branch waits for.
    awaits TEXT,
    due_at BIGINT,
    place TEXT NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (run, branch)
);
CREATE INDEX run_branches_due ON run_branches (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX run_branches_awaiting ON run_branches (awaits, branch) WHERE awaits IS NOT NULL;

-- The inputs of those branches in small pages, so that a step reads little. Page -1 is the state's own input.
CREATE TABLE run_inputs (
    run TEXT NOT NULL,
    first_branch BIGINT NOT NULL,
    documents TEXT NOT NULL,
    PRIMARY KEY (run, first_branch)
);

-- Outside events. One that a state has taken keeps only its id, by which a repeat is known.
CREATE TABLE run_signals (
    run TEXT NOT NULL,
    id TEXT NOT NULL,
    seq BIGINT NOT NULL,
    -- The run's id and the event's name, until a state takes it.
    pending TEXT,
    document TEXT,
    PRIMARY KEY (run, id)
);
CREATE INDEX run_signals_pending ON run_signals (pending, seq) WHERE pending IS NOT NULL;

-- One row holds all the events of one operation.
CREATE TABLE run_history (
    run TEXT NOT NULL,
    last_event BIGINT NOT NULL,
    events TEXT NOT NULL,
    details TEXT NOT NULL,
    PRIMARY KEY (run, last_event)
);
