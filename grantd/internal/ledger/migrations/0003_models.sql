-- +goose Up
-- A grant's totals take in those of its descendants. Money is in millionths of a dollar.
CREATE TABLE spending (
    grant_id TEXT PRIMARY KEY REFERENCES grants (id),
    spent    BIGINT NOT NULL, -- with what calls under way have reserved
    calls    BIGINT NOT NULL
);

-- When a grant's latest calls began, in a ring that has as many slots as its rate.
CREATE TABLE recent_calls (
    grant_id TEXT NOT NULL,
    slot     BIGINT NOT NULL,
    started  BIGINT NOT NULL,
    PRIMARY KEY (grant_id, slot)
);

-- A call under way, with the event that stands for it if it is never settled.
CREATE TABLE reservations (
    run_id TEXT NOT NULL,
    id     TEXT NOT NULL,
    event  TEXT NOT NULL,
    PRIMARY KEY (run_id, id)
);

-- The counts by which a run's replies are numbered and bounded.
CREATE TABLE reply_counts (
    run_id TEXT NOT NULL,
    name   TEXT NOT NULL,
    total  BIGINT NOT NULL,
    PRIMARY KEY (run_id, name)
);
