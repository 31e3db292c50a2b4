-- Only durable definitions are here. A vhost implies its built-in exchanges.
-- Arguments are the entries of an AMQP field table, as on the wire.

CREATE TABLE counters (
    next_queue_id INTEGER NOT NULL
) STRICT;

INSERT INTO counters VALUES (1);

-- One that has no record was being deleted, and what it still holds is discarded.
CREATE TABLE vhosts (
    name TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

-- Vhosts, users, permissions, policies and global parameters. Both columns are JSON.
CREATE TABLE records (
    key TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE exchanges (
    vhost TEXT,
    name TEXT,
    kind TEXT NOT NULL,
    auto_delete INTEGER NOT NULL,
    internal INTEGER NOT NULL,
    arguments BLOB NOT NULL,
    PRIMARY KEY (vhost, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE queues (
    id INTEGER PRIMARY KEY,
    vhost TEXT NOT NULL,
    name TEXT NOT NULL,
    auto_delete INTEGER NOT NULL,
    arguments BLOB NOT NULL
) STRICT;

-- The destination is a queue's id or an exchange's name.
CREATE TABLE bindings (
    vhost TEXT,
    source TEXT,
    destination ANY,
    key BLOB,
    arguments BLOB,
    PRIMARY KEY (vhost, source, destination, key, arguments)
) STRICT, WITHOUT ROWID;
