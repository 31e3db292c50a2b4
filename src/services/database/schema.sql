-- Only durable definitions are here. A vhost implies its built-in exchanges.
-- Arguments are the entries of an AMQP field table, as on the wire.

CREATE TABLE counters (
    next_queue_id INTEGER NOT NULL
) STRICT;

INSERT INTO counters VALUES (1);

CREATE TABLE vhosts (
    name TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE users (
    name TEXT PRIMARY KEY,
    password_hash BLOB NOT NULL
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
