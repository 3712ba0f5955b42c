-- +goose Up
-- A seed that is still in hex is encrypted when grantd starts, because SQL has no access to the key.
ALTER TABLE signing_keys RENAME COLUMN seed TO sealed;

-- Has a row while the database's files may hold a seed from before it was encrypted.
CREATE TABLE unscrubbed (slot BIGINT PRIMARY KEY);
INSERT INTO unscrubbed (slot) SELECT 1 WHERE EXISTS (SELECT 1 FROM signing_keys);
