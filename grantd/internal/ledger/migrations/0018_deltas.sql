-- +goose Up
-- Versions of large files, as pieces of the objects that history has of their earlier versions.
CREATE TABLE deltas (
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL, -- a hash of the path and the version
    path      TEXT NOT NULL,
    kept      BOOLEAN NOT NULL, -- history has every piece; until then the row only says which it would have to add
    created   BIGINT NOT NULL,
    objects   TEXT NOT NULL, -- JSON
    header    TEXT NOT NULL, -- the version's, as JSON
    pieces    TEXT NOT NULL, -- JSON
    PRIMARY KEY (workspace, name)
);
CREATE INDEX deltas_by_path ON deltas (workspace, path);

-- The large versions that history keeps only for the run that wrote them, and in case another run has seen them.
CREATE TABLE interim (
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL,
    path      TEXT NOT NULL,
    version   TEXT NOT NULL,
    run_id    TEXT NOT NULL,
    PRIMARY KEY (workspace, name)
);
CREATE INDEX interim_by_run ON interim (run_id);
