-- +goose Up
-- The console's one-time links, and its sessions.
CREATE TABLE sign_ins (
    digest    TEXT PRIMARY KEY, -- of the secret that the browser has
    user_name TEXT NOT NULL,
    holder    TEXT NOT NULL, -- JSON
    expires   BIGINT NOT NULL
);
CREATE INDEX sign_ins_by_user ON sign_ins (user_name, expires);
