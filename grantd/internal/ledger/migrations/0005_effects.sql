-- +goose Up
-- A row holds, as JSON, what a batch of a cut's changes found and left in the workspace.
CREATE TABLE effects (
    run_id    TEXT NOT NULL,
    holder    TEXT NOT NULL, -- the run whose held changes were applied, or else run_id
    workspace TEXT NOT NULL,
    created   BIGINT NOT NULL,
    batch     TEXT NOT NULL
);
CREATE INDEX effects_by_run ON effects (run_id);
CREATE INDEX effects_by_holder ON effects (holder);
CREATE INDEX effects_by_age ON effects (workspace, created);
