-- +goose Up
CREATE TABLE secrets (
    owner_kind TEXT NOT NULL,
    owner_name TEXT NOT NULL,
    name       TEXT NOT NULL,
    info       TEXT NOT NULL,
    sealed     TEXT NOT NULL, -- the value, encrypted and bound to info
    PRIMARY KEY (owner_kind, owner_name, name)
);
