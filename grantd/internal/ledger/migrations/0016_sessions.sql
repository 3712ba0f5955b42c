-- +goose Up
CREATE TABLE sessions (
    id       TEXT PRIMARY KEY,
    owner    TEXT NOT NULL,
    name     TEXT NOT NULL,
    state    TEXT NOT NULL,
    grant_id TEXT NOT NULL REFERENCES grants (id),
    spec     TEXT NOT NULL, -- JSON
    env      TEXT NOT NULL, -- sealed, and erased when the session ends
    sandbox  TEXT NOT NULL,
    run_id   TEXT NOT NULL, -- the latest run, if there has been one
    archive  TEXT NOT NULL, -- the files with which the next run begins, if any
    timeout  BIGINT NOT NULL,
    deadline BIGINT,
    created  BIGINT NOT NULL,
    changed  BIGINT NOT NULL -- when it came into its state
);
CREATE UNIQUE INDEX sessions_live_names ON sessions (owner, name) WHERE state <> 'ended' AND name <> '';
CREATE INDEX sessions_by_name ON sessions (name, created) WHERE name <> '';
CREATE INDEX sessions_by_owner ON sessions (owner, state);
CREATE INDEX sessions_by_state ON sessions (state, changed);
CREATE INDEX sessions_by_run ON sessions (run_id);
CREATE INDEX sessions_by_archive ON sessions (archive) WHERE archive <> '';

-- Each archive has a row from before its upload until it has been deleted from the bucket.
CREATE TABLE archives (
    id        TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    run_id    TEXT NOT NULL,
    begun     BIGINT NOT NULL -- 0 once it is stored
);
