-- A session that outlives its connection, has a will, or holds a shared queue.
CREATE TABLE sessions (
    vhost TEXT NOT NULL,
    client_id TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (vhost, client_id)
) WITHOUT ROWID;

CREATE TABLE records (
    vhost TEXT NOT NULL,
    client_id TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (vhost, client_id, key)
) WITHOUT ROWID;

CREATE TABLE holds (
    vhost TEXT NOT NULL,
    client_id TEXT NOT NULL,
    queue TEXT NOT NULL,
    PRIMARY KEY (vhost, client_id, queue)
) WITHOUT ROWID;

-- A connection that publishes at QoS 2, or did until it was cut short, and its last message that counts.
CREATE TABLE stints (
    id INTEGER PRIMARY KEY,
    vouched INTEGER NOT NULL
);

-- A path is a routing key with a zero byte after each word, so that paths sort level by level.
CREATE TABLE retained (
    version INTEGER PRIMARY KEY,
    vhost TEXT NOT NULL,
    path BLOB NOT NULL,
    expires_ms INTEGER,
    message BLOB NOT NULL,
    UNIQUE (vhost, path)
);

CREATE INDEX retained_by_expiry ON retained (expires_ms) WHERE expires_ms IS NOT NULL;
