-- +goose Up
-- The repositories that grants have created, which are all that :create gives access to.
CREATE TABLE created_repos (
    address  TEXT NOT NULL, -- the host's URL and the repository's name
    grant_id TEXT NOT NULL REFERENCES grants (id),
    PRIMARY KEY (address, grant_id)
);
CREATE INDEX created_repos_by_grant ON created_repos (grant_id);
