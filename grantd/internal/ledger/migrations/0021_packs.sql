-- +goose Up
-- The packs that reads have left. A row outlives its use, because its pack takes space until it expires.
CREATE TABLE packs (
    workspace TEXT NOT NULL,
    id        TEXT NOT NULL,
    created   BIGINT NOT NULL,
    files     BIGINT NOT NULL,
    size      BIGINT NOT NULL,
    PRIMARY KEY (workspace, id)
);

-- Where in those packs each version is.
CREATE TABLE packed (
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL, -- a hash of the path and the version
    pack      TEXT NOT NULL,
    start     BIGINT NOT NULL,
    size      BIGINT NOT NULL,
    sha256    TEXT NOT NULL,
    PRIMARY KEY (workspace, name)
);
