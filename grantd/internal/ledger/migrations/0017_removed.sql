-- +goose Up
-- A removed run keeps this row and nothing else. Forks, captures and history's expiry still refer to it.
ALTER TABLE runs ADD COLUMN removed BOOLEAN NOT NULL DEFAULT FALSE;
CREATE INDEX runs_by_end ON runs (ended, id) WHERE NOT removed;
CREATE INDEX requests_by_run ON requests (run_id);
