-- +goose Up
-- The output of the runs that are running, or were lately. Later it moves to the bucket.
CREATE TABLE output (
    run_id TEXT NOT NULL,
    page   BIGINT NOT NULL,
    stop   BIGINT NOT NULL, -- the offset after its last byte
    pieces TEXT NOT NULL, -- JSON
    PRIMARY KEY (run_id, page)
);

ALTER TABLE runs ADD COLUMN output_moved BIGINT NOT NULL DEFAULT 0; -- the offset up to which the bucket has its output
