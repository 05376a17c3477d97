-- A store of version 1, as a release wrote it. Never edit this: add a newer one beside it.
CREATE EXTENSION IF NOT EXISTS vector WITH SCHEMA public;

CREATE TABLE public.kernlet_collections (
    name text NOT NULL COLLATE pg_catalog."C",
    table_name text NOT NULL,
    model text NOT NULL,
    dimensions integer NOT NULL,
    size bigint NOT NULL,
    revision bigint NOT NULL
);

CREATE TABLE public.kernlet_messages (
    thread text NOT NULL COLLATE pg_catalog."C",
    "position" integer NOT NULL,
    message text NOT NULL
);

CREATE TABLE public.kernlet_records_36a2c9b7626081da (
    key bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    text text NOT NULL,
    metadata text NOT NULL,
    words tsvector NOT NULL,
    labels text[] NOT NULL,
    vector public.vector(2) NOT NULL
);

ALTER TABLE ONLY public.kernlet_records_36a2c9b7626081da ALTER COLUMN vector SET STORAGE MAIN;

ALTER TABLE public.kernlet_records_36a2c9b7626081da ALTER COLUMN key ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.kernlet_records_36a2c9b7626081da_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE public.kernlet_threads (
    name text NOT NULL COLLATE pg_catalog."C",
    writer bigint NOT NULL,
    revision bigint NOT NULL,
    length integer NOT NULL,
    updated double precision NOT NULL,
    turn text NOT NULL
);

CREATE TABLE public.kernlet_versions (
    part text NOT NULL,
    version integer NOT NULL
);

INSERT INTO public.kernlet_collections VALUES ('notes', 'kernlet_records_36a2c9b7626081da', 'lengths', 2, 2, 1);

INSERT INTO public.kernlet_messages VALUES ('done', 0, '{"version":1,"messages":[{"role":"user","parts":["Hi"]}]}');

INSERT INTO public.kernlet_messages VALUES ('done', 1, '{"version":1,"messages":[{"role":"assistant","parts":["Hello."]}]}');

INSERT INTO public.kernlet_messages VALUES ('open', 0, '{"version":1,"messages":[{"role":"user","parts":["Refund"]}]}');

INSERT INTO public.kernlet_messages VALUES ('open', 1, '{"version":1,"messages":[{"role":"assistant","parts":[{"type":"call","name":"functions.refund","arguments":{"amount":1},"id":"a"},{"type":"call","name":"functions.refund","arguments":{"amount":1},"id":"b"}]}]}');

INSERT INTO public.kernlet_messages VALUES ('cut', 0, '{"version":1,"messages":[{"role":"user","parts":["Pay"]}]}');

INSERT INTO public.kernlet_messages VALUES ('cut', 1, '{"version":1,"messages":[{"role":"assistant","parts":[{"type":"call","name":"functions.pay","id":"p"}]}]}');

INSERT INTO public.kernlet_records_36a2c9b7626081da OVERRIDING SYSTEM VALUE VALUES (1, 'a', 'Café 月饼￿0000', '{"user": "o''Brien", "n": [1, true]}', '''cafe'' ''月'' ''月饼'' ''饼''', '{719d16f64ce11cadf6fd63f17ac13931,7affc9d06b3d7d7a0dbb0d7d7902287a,9e976a2120178f70c3c40bc3188d2e97}', '[0.8944272,0.4472136]');

INSERT INTO public.kernlet_records_36a2c9b7626081da OVERRIDING SYSTEM VALUE VALUES (2, '2c515040c19307d46df2ac545ccb710b', 'tea', '{}', '''tea''', '{}', '[0.6,0.8]');

INSERT INTO public.kernlet_threads VALUES ('done', 7161544326731113949, 2, 2, 1798921281.259558, 'null');

INSERT INTO public.kernlet_threads VALUES ('open', 3362902638122602770, 2, 2, 1798921281.2658205, '{"instructions":[{"role":"system","parts":["Serve Ann."]}],"calls":{"a":{"decision":{"approved":true,"reason":"","arguments":{"amount":7}}},"b":{"waiting":true}}}');

INSERT INTO public.kernlet_threads VALUES ('cut', 4304564835902366673, 3, 2, 1798921281.2684581, '{"instructions":[{"role":"system","parts":["Serve Ann."]}],"calls":{"p":{"started":true}}}');

INSERT INTO public.kernlet_versions VALUES ('memory', 1);

INSERT INTO public.kernlet_versions VALUES ('threads', 1);

SELECT pg_catalog.setval('public.kernlet_records_36a2c9b7626081da_key_seq', 2, true);

ALTER TABLE ONLY public.kernlet_collections
    ADD CONSTRAINT kernlet_collections_pkey PRIMARY KEY (name);

ALTER TABLE ONLY public.kernlet_messages
    ADD CONSTRAINT kernlet_messages_pkey PRIMARY KEY (thread, "position");

ALTER TABLE ONLY public.kernlet_records_36a2c9b7626081da
    ADD CONSTRAINT kernlet_records_36a2c9b7626081da_id_key UNIQUE (id);

ALTER TABLE ONLY public.kernlet_records_36a2c9b7626081da
    ADD CONSTRAINT kernlet_records_36a2c9b7626081da_pkey PRIMARY KEY (key);

ALTER TABLE ONLY public.kernlet_threads
    ADD CONSTRAINT kernlet_threads_pkey PRIMARY KEY (name);

ALTER TABLE ONLY public.kernlet_versions
    ADD CONSTRAINT kernlet_versions_pkey PRIMARY KEY (part);

CREATE INDEX kernlet_records_36a2c9b7626081da_labels_idx ON public.kernlet_records_36a2c9b7626081da USING gin (labels);

CREATE INDEX kernlet_records_36a2c9b7626081da_words_idx ON public.kernlet_records_36a2c9b7626081da USING gin (words);
