-- +goose Up
-- How far through the notices each webhook has come.
CREATE TABLE webhooks (
    name  TEXT PRIMARY KEY,
    seq   BIGINT NOT NULL,
    moved BIGINT NOT NULL -- when seq was last set
);

-- The messages that a webhook's receiver has yet to accept.
CREATE TABLE deliveries (
    id       TEXT PRIMARY KEY,
    webhook  TEXT NOT NULL,
    seq      BIGINT NOT NULL,
    created  BIGINT NOT NULL,
    body     TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    due      BIGINT NOT NULL -- while a replica is sending it, when another may take over
);
CREATE INDEX deliveries_by_due ON deliveries (webhook, due, seq);
