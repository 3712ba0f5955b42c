-- +goose Up
-- The cuts that are being written, or were lately, and what they replace.
CREATE TABLE recent_cuts (
    id        TEXT PRIMARY KEY,
    run_id    TEXT NOT NULL,
    cut_id    TEXT NOT NULL,
    workspace TEXT NOT NULL,
    bucket    TEXT NOT NULL,
    prefix    TEXT NOT NULL,
    seq       BIGINT NOT NULL, -- its place among the notices, or the largest number until it has ended
    ended     BIGINT
);
CREATE INDEX recent_cuts_by_seq ON recent_cuts (bucket, seq);
CREATE INDEX recent_cuts_by_end ON recent_cuts (ended);

-- These are apart so that the end of a cut does not rewrite them.
CREATE TABLE priors (
    cut   TEXT NOT NULL REFERENCES recent_cuts (id) ON DELETE CASCADE,
    part  BIGINT NOT NULL,
    batch TEXT NOT NULL, -- JSON
    PRIMARY KEY (cut, part)
);
