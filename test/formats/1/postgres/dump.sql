SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE FUNCTION public.fencepost_append(owner text, buckets integer[], only_if_free boolean, seqs bigint[], names text[], modes smallint[], limits bigint[], memos text[]) RETURNS text
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
    DECLARE
      stamp bigint := (date_part('epoch', statement_timestamp()) * 1000)::bigint;
      bucket int;
      stored text;
      ignored text;
    BEGIN
      IF current_setting('transaction_isolation') <> 'read committed' THEN RAISE serialization_failure; END IF;
      ignored := set_config('synchronous_commit', 'on', true) || set_config('lock_timeout', '4s', true);
      FOREACH bucket IN ARRAY buckets LOOP
        ignored := pg_advisory_xact_lock('"fencepost_claims"'::regclass::oid::int, bucket);
      END LOOP;
      IF cardinality(seqs) = 1 THEN
        INSERT INTO "fencepost_claims" (lease, seq, name, mode, slots, memo, since)
          SELECT owner, seqs[1], decode(names[1], 'hex'), modes[1], limits[1], decode(memos[1], 'hex'), stamp 
          WHERE EXISTS (SELECT FROM "fencepost_gates" WHERE lease = owner AND floor_seq < seqs[1] FOR SHARE)
            AND (NOT only_if_free OR (SELECT 1 FROM "fencepost_claims" c WHERE c.name = decode(names[1], 'hex') LIMIT 1) IS NULL)
          RETURNING seq || ' ' || token INTO stored;
      ELSE
        WITH inserted (pair) AS (
          INSERT INTO "fencepost_claims" (lease, seq, name, mode, slots, memo, since)
          SELECT owner, a.seq, decode(a.name, 'hex'), a.mode, a.slots, decode(a.memo, 'hex'), stamp FROM unnest(seqs, names, modes, limits, memos) a (seq, name, mode, slots, memo)
          WHERE EXISTS (SELECT FROM "fencepost_gates" WHERE lease = owner AND floor_seq < seqs[1] FOR SHARE)
            AND (NOT only_if_free OR (SELECT 1 FROM "fencepost_claims" c WHERE c.name = decode(a.name, 'hex') LIMIT 1) IS NULL)
          RETURNING seq || ' ' || token
        ) SELECT string_agg(pair, ' ') INTO stored FROM inserted;
      END IF;
      RETURN stored;
    END $$;

CREATE FUNCTION public.fencepost_probe(names text[], lowests bigint[]) RETURNS TABLE(place bigint, exclusive text, shared text, semaphore text)
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
    BEGIN
      RETURN QUERY
        SELECT a.number - 1, (
          SELECT c.token || ' ' || c.slots || ' ' || c.seq || ' ' || c.lease FROM "fencepost_claims" c
          WHERE c.name = decode(a.name, 'hex') AND c.mode = 0 AND c.token >= a.lowest
          ORDER BY c.name, c.mode, c.token LIMIT 1), (
          SELECT c.token || ' ' || c.slots || ' ' || c.seq || ' ' || c.lease FROM "fencepost_claims" c
          WHERE c.name = decode(a.name, 'hex') AND c.mode = 1 AND c.token >= a.lowest
          ORDER BY c.name, c.mode, c.token LIMIT 1), (
          SELECT c.token || ' ' || c.slots || ' ' || c.seq || ' ' || c.lease FROM "fencepost_claims" c
          WHERE c.name = decode(a.name, 'hex') AND c.mode = 2 AND c.token >= a.lowest
          ORDER BY c.name, c.mode, c.token LIMIT 1)
        FROM unnest(names, lowests) WITH ORDINALITY a (name, lowest, number);
    END $$;

CREATE FUNCTION public.fencepost_remove(owner text, seqs bigint[], lowest bigint, flushes text) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
    DECLARE
      gone record;
      ignored text;
    BEGIN
      IF current_setting('transaction_isolation') <> 'read committed' THEN RAISE serialization_failure; END IF;
      ignored := set_config('synchronous_commit', flushes, true) || set_config('lock_timeout', '4s', true);
      IF cardinality(seqs) = 1 THEN
        DELETE FROM "fencepost_claims" d WHERE lease = owner AND seq = seqs[1]
        RETURNING name, mode, (lowest > 0 OR (SELECT 1 FROM "fencepost_claims" c WHERE c.name = d.name AND c.ctid <> d.ctid LIMIT 1) IS NOT NULL) AS has_others INTO gone;
        IF gone.has_others THEN PERFORM "fencepost_wake"(owner, gone.name, gone.mode, lowest); END IF;
        RETURN;
      END IF;
      FOR gone IN
        WITH deleted AS (
          DELETE FROM "fencepost_claims" d
          WHERE ctid = ANY (ARRAY(SELECT (SELECT ctid FROM "fencepost_claims" WHERE lease = owner AND seq = s) FROM unnest(seqs) s))
          RETURNING name, mode, (lowest > 0 OR (SELECT 1 FROM "fencepost_claims" c WHERE c.name = d.name AND c.ctid <> d.ctid LIMIT 1) IS NOT NULL) AS has_others
        ) SELECT DISTINCT name, mode FROM deleted WHERE has_others
      LOOP
        PERFORM "fencepost_wake"(owner, gone.name, gone.mode, lowest);
      END LOOP;
    END $$;

CREATE FUNCTION public.fencepost_wake(owner text, queue bytea, left_mode smallint, lowest bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
    DECLARE
      head record;
    BEGIN
      SELECT first.* INTO head FROM (VALUES (0), (1), (2)) m (mode), LATERAL (
        SELECT c.mode, c.slots, c.token FROM "fencepost_claims" c
        WHERE c.name = queue AND c.mode = m.mode AND c.token >= lowest ORDER BY c.token LIMIT 1
      ) first ORDER BY first.token LIMIT 1;
      -- A reader that leaves other readers at the front lets nobody in.
      IF NOT FOUND OR head.mode = 1 AND left_mode = 1 THEN RETURN; END IF;
      PERFORM pg_notify(lease, max(seq)::text) FROM (
        SELECT c.lease, c.seq FROM "fencepost_claims" c
        WHERE c.name = queue AND c.mode = head.mode AND c.token >= head.token ORDER BY c.token
        LIMIT CASE head.mode WHEN 0 THEN 1 WHEN 1 THEN 1000 ELSE head.slots END
      ) front WHERE lease <> owner GROUP BY lease;
    END $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.fencepost_claims (
    seq bigint NOT NULL,
    token bigint NOT NULL,
    slots bigint NOT NULL,
    since bigint NOT NULL,
    mode smallint NOT NULL,
    lease text NOT NULL COLLATE pg_catalog."C",
    name bytea NOT NULL,
    memo bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate=off);

ALTER TABLE public.fencepost_claims ALTER COLUMN token ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.fencepost_claims_token_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE public.fencepost_fences (
    name bytea NOT NULL,
    token bigint NOT NULL
);

CREATE TABLE public.fencepost_format (
    version integer NOT NULL
);

CREATE TABLE public.fencepost_gates (
    lease text NOT NULL COLLATE pg_catalog."C",
    floor_seq bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate=off);

CREATE TABLE public.fencepost_leases (
    id text NOT NULL COLLATE pg_catalog."C",
    label bytea NOT NULL,
    lease_ms bigint NOT NULL,
    beat bigint NOT NULL,
    renewed_at bigint NOT NULL,
    owner_stamp bigint NOT NULL,
    ended smallint NOT NULL,
    revoked text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate=off);

ALTER TABLE public.fencepost_leases ALTER COLUMN beat ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME public.fencepost_leases_beat_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE public.fencepost_marks (
    name bytea NOT NULL,
    expires_at bigint NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', vacuum_truncate=off);

INSERT INTO public.fencepost_claims VALUES (1, 3, 0, 1798901154259, 0, 'dcd457da51775ac87a97a9b0', '\x6a6f62', '\x686f6c64696e67');
INSERT INTO public.fencepost_claims VALUES (2, 4, 2, 1798901154262, 2, 'dcd457da51775ac87a97a9b0', '\x706f6f6c', '\x');
INSERT INTO public.fencepost_claims VALUES (3, 5, 0, 1798901154263, 1, 'dcd457da51775ac87a97a9b0', '\x7265706f7274732fc3a92031303025', '\x');
INSERT INTO public.fencepost_claims VALUES (1, 6, 0, 1798901154436, 0, 'bd6dde8b3f10ed5ae2bacb25', '\x6a6f62', '\x77616974696e67');

INSERT INTO public.fencepost_fences VALUES ('\x6163636f756e74', 27);

INSERT INTO public.fencepost_format VALUES (1);

INSERT INTO public.fencepost_gates VALUES ('dcd457da51775ac87a97a9b0', 0);
INSERT INTO public.fencepost_gates VALUES ('bd6dde8b3f10ed5ae2bacb25', 0);

INSERT INTO public.fencepost_leases VALUES ('dcd457da51775ac87a97a9b0', '\x6465616420686f6c646572', 10000, 3, 1798901154251, 1798901154246, 0, '');
INSERT INTO public.fencepost_leases VALUES ('bd6dde8b3f10ed5ae2bacb25', '\x6465616420776169746572', 10000, 4, 1798901154415, 1798901154405, 0, '');

INSERT INTO public.fencepost_marks VALUES ('\x6d6967726174652fc3a92031303025', 3376781154097);

SELECT pg_catalog.setval('public.fencepost_claims_token_seq', 27, true);

SELECT pg_catalog.setval('public.fencepost_leases_beat_seq', 4, true);

ALTER TABLE ONLY public.fencepost_claims
    ADD CONSTRAINT fencepost_claims_pkey PRIMARY KEY (lease, seq);

ALTER TABLE ONLY public.fencepost_fences
    ADD CONSTRAINT fencepost_fences_pkey PRIMARY KEY (name);

ALTER TABLE ONLY public.fencepost_format
    ADD CONSTRAINT fencepost_format_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.fencepost_gates
    ADD CONSTRAINT fencepost_gates_pkey PRIMARY KEY (lease);

ALTER TABLE ONLY public.fencepost_leases
    ADD CONSTRAINT fencepost_leases_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.fencepost_marks
    ADD CONSTRAINT fencepost_marks_pkey PRIMARY KEY (name);

CREATE INDEX fencepost_beats ON public.fencepost_leases USING btree (beat);

CREATE INDEX fencepost_byexpiry ON public.fencepost_marks USING btree (expires_at);

CREATE INDEX fencepost_queues ON public.fencepost_claims USING btree (name, mode, token);

