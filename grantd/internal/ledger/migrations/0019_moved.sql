-- +goose Up
-- The runs whose logs are now only in their receipts. Each witness keeps one row in events, with an empty batch.
CREATE TABLE moved_logs (
    run_id    TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    started   BIGINT NOT NULL,
    edition   BIGINT NOT NULL, -- the receipt that has the log
    digest    TEXT NOT NULL, -- of its events, as the ledger had them
    names     TEXT NOT NULL, -- short hashes of what run_names had, and of the directories above its paths
    versions  TEXT NOT NULL -- the same of each version that the run published
);
CREATE INDEX moved_logs_by_workspace ON moved_logs (workspace, started);

ALTER TABLE runs ADD COLUMN moved_edition BIGINT NOT NULL DEFAULT 0; -- the last receipt whose rows have all left
CREATE INDEX runs_to_move ON runs (ended, id) WHERE moved_edition < edition AND NOT removed;

-- Each row stands for rows of effects that are now one object in the bucket.
CREATE TABLE moved_effects (
    run_id    TEXT NOT NULL,
    holder    TEXT NOT NULL,
    workspace TEXT NOT NULL,
    fork      TEXT NOT NULL,
    created   BIGINT NOT NULL, -- that of the last of them
    digest    TEXT NOT NULL, -- the object's SHA-256, and its name
    PRIMARY KEY (run_id, digest)
);
CREATE INDEX moved_effects_by_holder ON moved_effects (holder);
CREATE INDEX moved_effects_by_age ON moved_effects (workspace, created);

DROP INDEX effects_by_run;
CREATE INDEX effects_by_run ON effects (run_id, created);
