-- +goose Up
-- Each run under the names by which it is listed, in order of time, so that a list reads no more runs than it shows.
CREATE TABLE run_lists (
    list    TEXT NOT NULL, -- 'agent', 'user', or 'viewer' for each who may see it
    name    TEXT NOT NULL,
    started BIGINT NOT NULL,
    run_id  TEXT NOT NULL,
    PRIMARY KEY (list, name, started, run_id)
);
INSERT INTO run_lists (list, name, started, run_id)
    SELECT 'agent', g.agent, r.started, r.id FROM runs r JOIN grants g ON g.id = r.grant_id WHERE NOT r.removed UNION
    SELECT 'user', g.user_name, r.started, r.id FROM runs r JOIN grants g ON g.id = r.grant_id WHERE NOT r.removed UNION
    SELECT 'viewer', g.user_name, r.started, r.id FROM runs r JOIN grants g ON g.id = r.grant_id WHERE NOT r.removed UNION
    SELECT 'viewer', r.caller, r.started, r.id FROM runs r WHERE NOT r.removed UNION
    SELECT 'viewer', a.agent, r.started, r.id FROM runs r JOIN lineage l ON l.grant_id = r.grant_id JOIN grants a ON a.id = l.ancestor_id
        WHERE NOT r.removed;

DROP INDEX runs_by_age;
CREATE INDEX runs_by_age ON runs (started) WHERE NOT removed;
CREATE INDEX runs_notable ON runs (started) WHERE notable AND NOT viewing AND NOT removed;
CREATE INDEX runs_sharing ON runs (grant_id) WHERE shares AND (state <> 'finished' OR on_held AND review = 'held');
CREATE INDEX grants_unrevoked ON grants (expires) WHERE revoked IS NULL;
CREATE INDEX requests_by_age ON requests (asked);
