-- Only SQL that SQLite and PostgreSQL share. Times are Unix nanoseconds.

-- +goose Up
CREATE TABLE signing_keys (
    serial     BIGINT PRIMARY KEY,
    public_key TEXT NOT NULL,
    seed       TEXT NOT NULL -- erased once a newer key signs
);

CREATE TABLE grants (
    id         TEXT PRIMARY KEY,
    token      TEXT NOT NULL, -- the one now in force
    user_name  TEXT NOT NULL,
    agent      TEXT NOT NULL,
    created    BIGINT NOT NULL,
    expires    BIGINT NOT NULL,
    revoked    BIGINT, -- set only on the grant that was named; descendants find it through lineage
    revoked_by TEXT,
    delegated  BIGINT NOT NULL DEFAULT 0 -- for a root grant, how many have descended from it
);
CREATE INDEX grants_by_age ON grants (created);
CREATE INDEX grants_by_expiry ON grants (expires);

-- Each grant with itself and with each of its ancestors.
CREATE TABLE lineage (
    grant_id    TEXT NOT NULL REFERENCES grants (id),
    ancestor_id TEXT NOT NULL REFERENCES grants (id),
    PRIMARY KEY (grant_id, ancestor_id)
);

CREATE TABLE runs (
    id           TEXT PRIMARY KEY,
    grant_id     TEXT NOT NULL REFERENCES grants (id),
    caller       TEXT NOT NULL,
    workspace    TEXT NOT NULL,
    container    TEXT NOT NULL,
    info         TEXT NOT NULL,
    implicit     BOOLEAN NOT NULL, -- started by a call to the workspace API, and finished by grantd
    notable      BOOLEAN NOT NULL, -- what "last" may mean: not a command that only looked
    viewing      BOOLEAN NOT NULL,
    state        TEXT NOT NULL,
    started      BIGINT NOT NULL,
    seen         BIGINT NOT NULL,
    ended        BIGINT,
    exit_facts   TEXT,
    holding      TEXT NOT NULL DEFAULT '',
    first_notice BIGINT NOT NULL
);
CREATE INDEX runs_by_age ON runs (started);
CREATE INDEX runs_by_container ON runs (container, started);
CREATE INDEX runs_by_workspace ON runs (workspace, ended);
CREATE INDEX runs_running ON runs (grant_id) WHERE state = 'running';
CREATE UNIQUE INDEX runs_implicit ON runs (grant_id, caller) WHERE implicit AND state = 'running';

-- A row holds a batch of events as JSON, so that a cut of thousands of files costs a few rows.
CREATE TABLE events (
    run_id   TEXT NOT NULL,
    witness  TEXT NOT NULL,
    last_seq BIGINT NOT NULL,
    batch    TEXT NOT NULL,
    PRIMARY KEY (run_id, witness, last_seq)
);

CREATE TABLE cuts (
    run_id   TEXT NOT NULL,
    id       TEXT NOT NULL,
    progress TEXT NOT NULL,
    PRIMARY KEY (run_id, id)
);

CREATE TABLE writes (
    run_id   TEXT NOT NULL,
    path     TEXT NOT NULL,
    version  TEXT NOT NULL,
    unlisted BOOLEAN NOT NULL,
    PRIMARY KEY (run_id, path, version)
);
CREATE INDEX writes_unlisted ON writes (run_id) WHERE unlisted;

CREATE TABLE uploads (
    token      TEXT PRIMARY KEY,
    bucket     TEXT NOT NULL,
    object_key TEXT NOT NULL,
    upload_id  TEXT NOT NULL,
    started    BIGINT NOT NULL
);

-- Notices take their numbers from this one row, whose lock makes them commit in order.
CREATE TABLE last_notice (seq BIGINT NOT NULL);
INSERT INTO last_notice (seq) VALUES (0);

CREATE TABLE notices (
    seq     BIGINT PRIMARY KEY,
    created BIGINT NOT NULL,
    kind    TEXT NOT NULL,
    subject TEXT NOT NULL, -- a bucket for "changed", else a grant's id
    run_id  TEXT NOT NULL,
    prefix  TEXT NOT NULL,
    paths   TEXT NOT NULL
);

CREATE TABLE requests (
    id         TEXT PRIMARY KEY,
    run_id     TEXT NOT NULL REFERENCES runs (id),
    grant_id   TEXT NOT NULL REFERENCES grants (id),
    scope      TEXT NOT NULL,
    reason     TEXT NOT NULL,
    asked      BIGINT NOT NULL,
    deadline   BIGINT NOT NULL,
    state      TEXT NOT NULL,
    decided_by TEXT NOT NULL DEFAULT '',
    answer     TEXT NOT NULL DEFAULT ''
);
CREATE INDEX requests_pending ON requests (deadline) WHERE state = 'pending';

CREATE TABLE artifacts (
    bucket     TEXT NOT NULL,
    object_key TEXT NOT NULL,
    version    TEXT NOT NULL,
    artifact   TEXT NOT NULL,
    PRIMARY KEY (bucket, object_key, version)
);
