-- +goose Up
-- The changes that runs hold and nobody has decided about. The bucket has the changes themselves.
CREATE TABLE held (
    run_id TEXT NOT NULL,
    slot   TEXT NOT NULL, -- the path, with a slash after that of a directory
    fresh  BOOLEAN NOT NULL, -- the run created the file, so deleting it leaves nothing to review
    PRIMARY KEY (run_id, slot)
);

ALTER TABLE runs ADD COLUMN decided TEXT NOT NULL DEFAULT ''; -- what became of the changes that it no longer holds
ALTER TABLE runs ADD COLUMN fork_seq BIGINT NOT NULL DEFAULT 0; -- the place among the notices of its last cut in its fork
ALTER TABLE runs ADD COLUMN review TEXT NOT NULL DEFAULT ''; -- follows from those, and from what became of the fork
CREATE INDEX runs_by_review ON runs (review, started);
CREATE INDEX runs_by_fork ON runs (fork) WHERE fork_seq > 0;

-- grantd reads the logs of these runs when it starts, because the two databases have no JSON functions in common.
UPDATE runs SET review = 'unread' WHERE id IN (SELECT run_id FROM events WHERE witness = 'grantd' AND batch LIKE '%"kind":"held"%');
UPDATE runs SET fork_seq = COALESCE((SELECT MAX(seq) FROM effects e WHERE e.run_id = runs.id AND e.fork = runs.fork), 0) WHERE fork <> '';

ALTER TABLE requests ADD COLUMN announced BOOLEAN NOT NULL DEFAULT FALSE; -- a notice has said that it waits for a person
ALTER TABLE spending ADD COLUMN settled BIGINT NOT NULL DEFAULT 0; -- spent, less what calls under way have reserved
UPDATE spending SET settled = spent;
