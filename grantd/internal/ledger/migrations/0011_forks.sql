-- +goose Up
CREATE TABLE forks (
    id        TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    bucket    TEXT NOT NULL,
    prefix    TEXT NOT NULL,
    name      TEXT NOT NULL,
    parent    TEXT NOT NULL, -- empty for a fork of the workspace itself
    lineage   TEXT NOT NULL, -- JSON
    maker     TEXT NOT NULL, -- JSON
    created   BIGINT NOT NULL,
    seq       BIGINT NOT NULL, -- the last notice before it was made
    removed   BIGINT
);
CREATE UNIQUE INDEX forks_by_name ON forks (workspace, name) WHERE removed IS NULL;
CREATE INDEX forks_by_bucket ON forks (bucket, prefix) WHERE removed IS NULL;

-- A row says that a run has merged a fork's changes up to a notice.
CREATE TABLE merges (
    fork   TEXT NOT NULL,
    target TEXT NOT NULL, -- a fork, or empty for the workspace
    seq    BIGINT NOT NULL,
    run_id TEXT NOT NULL
);
CREATE INDEX merges_by_fork ON merges (fork);
CREATE INDEX merges_by_target ON merges (target) WHERE target <> '';
CREATE INDEX merges_by_run ON merges (run_id);

ALTER TABLE runs ADD COLUMN fork TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN shares BOOLEAN NOT NULL DEFAULT FALSE; -- the runs under its grant see what it holds
ALTER TABLE runs ADD COLUMN on_held BOOLEAN NOT NULL DEFAULT FALSE; -- it has changed a held version

ALTER TABLE effects ADD COLUMN fork TEXT NOT NULL DEFAULT ''; -- empty if the cut was published
ALTER TABLE effects ADD COLUMN bucket TEXT NOT NULL DEFAULT '';
ALTER TABLE effects ADD COLUMN prefix TEXT NOT NULL DEFAULT '';
ALTER TABLE effects ADD COLUMN seq BIGINT NOT NULL DEFAULT 0; -- its place among the notices, or 0 for before every fork
CREATE INDEX effects_by_seq ON effects (bucket, fork, seq);
