-- +goose Up
-- The revoked grants whose markers in the bucket have yet to be stored, or to be deleted.
CREATE TABLE markers (
    grant_id TEXT PRIMARY KEY REFERENCES grants (id),
    due      BIGINT NOT NULL
);
CREATE INDEX markers_by_due ON markers (due);
-- A grant can still publish for ten minutes after it has run out.
INSERT INTO markers (grant_id, due) SELECT id, 0 FROM grants
    WHERE revoked IS NOT NULL AND expires >= (SELECT MAX(created) FROM grants) - 600000000000;

-- A time that only goes forward, and of which the state directory keeps a copy.
CREATE TABLE generation (generation BIGINT NOT NULL);
INSERT INTO generation (generation) VALUES (0);
