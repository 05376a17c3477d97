-- A store of version 1, as a release wrote it. Never edit this: add a newer one beside it.
CREATE TABLE kernlet_versions (part TEXT PRIMARY KEY, version INTEGER NOT NULL);

CREATE TABLE kernlet_collections (
    name TEXT PRIMARY KEY, table_name TEXT NOT NULL, model TEXT NOT NULL,
    dimensions INTEGER NOT NULL, size BIGINT NOT NULL, revision BIGINT NOT NULL);

CREATE TABLE kernlet_records_1502e99427cbf7bf (
    key INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, text TEXT NOT NULL,
    metadata TEXT NOT NULL, words TEXT NOT NULL, labels TEXT NOT NULL,
    vector BLOB NOT NULL);

CREATE VIRTUAL TABLE kernlet_records_1502e99427cbf7bf_search USING fts5(
    words, labels, content=kernlet_records_1502e99427cbf7bf, content_rowid=key, tokenize=ascii, detail=column);

CREATE TRIGGER kernlet_records_1502e99427cbf7bf_added AFTER INSERT ON kernlet_records_1502e99427cbf7bf BEGIN
    INSERT INTO kernlet_records_1502e99427cbf7bf_search (rowid, words, labels) VALUES (new.key, new.words, new.labels);
    END;

CREATE TRIGGER kernlet_records_1502e99427cbf7bf_removed AFTER DELETE ON kernlet_records_1502e99427cbf7bf BEGIN
    INSERT INTO kernlet_records_1502e99427cbf7bf_search (kernlet_records_1502e99427cbf7bf_search, rowid, words, labels)
    VALUES ('delete', old.key, old.words, old.labels);
    END;

CREATE TABLE kernlet_threads (
    name TEXT PRIMARY KEY, writer BIGINT NOT NULL, revision BIGINT NOT NULL,
    length INTEGER NOT NULL, updated DOUBLE PRECISION NOT NULL, turn TEXT NOT NULL);

CREATE TABLE kernlet_messages (
    thread TEXT NOT NULL, position INTEGER NOT NULL, message TEXT NOT NULL,
    PRIMARY KEY (thread, position));

INSERT INTO kernlet_versions VALUES ('memory', 1);

INSERT INTO kernlet_versions VALUES ('threads', 1);

INSERT INTO kernlet_collections VALUES ('notes', 'kernlet_records_1502e99427cbf7bf', 'lengths', 2, 2, 1);

INSERT INTO kernlet_records_1502e99427cbf7bf VALUES (1, 'a', 'Café 月饼￿0000', '{"user": "o''Brien", "n": [1, true]}', 'cafe 月 月饼 饼', '719d16f64ce11cadf6fd63f17ac13931 7affc9d06b3d7d7a0dbb0d7d7902287a 9e976a2120178f70c3c40bc3188d2e97', X'2EF9643F2EF9E43E');

INSERT INTO kernlet_records_1502e99427cbf7bf VALUES (2, '2c515040c19307d46df2ac545ccb710b', 'tea', '{}', 'tea', '', X'9A99193FCDCC4C3F');

INSERT INTO kernlet_threads VALUES ('done', 1668929697988095130, 2, 2, 1.79892128037119102476e+09, 'null');

INSERT INTO kernlet_threads VALUES ('open', 5497089563937853809, 2, 2, 1.7989212804270806312e+09, '{"instructions":[{"role":"system","parts":["Serve Ann."]}],"calls":{"a":{"decision":{"approved":true,"reason":"","arguments":{"amount":7}}},"b":{"waiting":true}}}');

INSERT INTO kernlet_threads VALUES ('cut', 1520961752685636892, 3, 2, 1.79892128044288921351e+09, '{"instructions":[{"role":"system","parts":["Serve Ann."]}],"calls":{"p":{"started":true}}}');

INSERT INTO kernlet_messages VALUES ('done', 0, '{"version":1,"messages":[{"role":"user","parts":["Hi"]}]}');

INSERT INTO kernlet_messages VALUES ('done', 1, '{"version":1,"messages":[{"role":"assistant","parts":["Hello."]}]}');

INSERT INTO kernlet_messages VALUES ('open', 0, '{"version":1,"messages":[{"role":"user","parts":["Refund"]}]}');

INSERT INTO kernlet_messages VALUES ('open', 1, '{"version":1,"messages":[{"role":"assistant","parts":[{"type":"call","name":"functions.refund","arguments":{"amount":1},"id":"a"},{"type":"call","name":"functions.refund","arguments":{"amount":1},"id":"b"}]}]}');

INSERT INTO kernlet_messages VALUES ('cut', 0, '{"version":1,"messages":[{"role":"user","parts":["Pay"]}]}');

INSERT INTO kernlet_messages VALUES ('cut', 1, '{"version":1,"messages":[{"role":"assistant","parts":[{"type":"call","name":"functions.pay","id":"p"}]}]}');
