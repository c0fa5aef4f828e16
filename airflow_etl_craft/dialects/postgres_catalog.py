"""Questions for PostgreSQL's catalog. ``{table}`` is a quoted name inside a string literal."""

SCHEMA_OF = """
SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = to_regclass({table}) AND nspname <> 'pg_catalog'"""

TABLE = """
SELECT relkind::text, relhassubclass,
  relhastriggers OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND (indisunique OR indisexclusion)),
  obj_description(c.oid, 'pg_class')
FROM pg_class c WHERE c.oid = to_regclass({table})"""

KNOWN_ROWS = "SELECT reltuples FROM pg_class WHERE oid = to_regclass({table})"

# A domain is reported as the type under it.
COLUMNS = """
SELECT attname,
  CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE format_type(atttypid, atttypmod) END,
  CASE WHEN collname <> 'default' THEN attcollation::regcollation::text END,
  COALESCE(NOT collisdeterministic, false),
  CASE WHEN attidentity <> '' THEN 'identity' ELSE COALESCE(pg_get_expr(adbin, adrelid), typdefault) END,
  attgenerated <> '',
  col_description(attrelid, attnum),
  attnotnull OR typnotnull
FROM pg_attribute
JOIN pg_type t ON t.oid = atttypid
LEFT JOIN pg_collation c ON c.oid = attcollation
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = to_regclass({table}) AND attnum > 0 AND NOT attisdropped
ORDER BY attnum"""

INDEXED = """
SELECT ARRAY(
  SELECT attname::text FROM unnest(indkey) WITH ORDINALITY AS k(attnum, place)
  LEFT JOIN pg_attribute a ON (attrelid, a.attnum) = (indrelid, k.attnum) ORDER BY place)
FROM pg_index WHERE indrelid = to_regclass({table}) AND indpred IS NULL"""

DEPENDENTS = """
WITH this AS (SELECT * FROM pg_class WHERE oid = to_regclass({table}))
SELECT DISTINCT CASE WHEN ev_class = this.oid THEN 'rule ' || rulename ELSE 'view ' || ev_class::regclass END,
  NULL
FROM this, pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
WHERE refclassid = 'pg_class'::regclass AND refobjid = this.oid
UNION ALL
SELECT 'constraint ' || conname, CASE WHEN confrelid <> this.oid THEN
  format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(c.oid)) END
FROM this, pg_constraint c WHERE this.oid IN (conrelid, confrelid) AND contype NOT IN ('n', 't')
UNION ALL
SELECT 'index ' || indexrelid::regclass, pg_get_indexdef(indexrelid)
FROM this, pg_index WHERE indrelid = this.oid
  AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conindid) = (indrelid, indexrelid))
UNION ALL
SELECT 'trigger ' || tgname, NULL FROM this, pg_trigger WHERE tgrelid = this.oid AND NOT tgisinternal
UNION ALL
SELECT 'policy ' || polname, NULL FROM this, pg_policy WHERE polrelid = this.oid
UNION ALL
SELECT 'publication ' || pubname, NULL
FROM this, pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = this.oid
UNION ALL
SELECT 'row security', NULL FROM this WHERE relrowsecurity
UNION ALL
SELECT 'partitioning', NULL FROM this WHERE relkind = 'p' OR relispartition"""

_GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
_PRIVILEGES = "COALESCE(relacl, acldefault('r', relowner))"

# Rows of (column or NULL, statement). The change of owner comes last, while we may still grant.
GRANTS = f"""
SELECT attname, format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')',
  {{table}}::text, {_GRANTEE}, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
FROM (
  SELECT NULL::name AS attname, {_PRIVILEGES} AS acl FROM pg_class WHERE oid = to_regclass({{table}})
  UNION ALL
  SELECT attname, attacl FROM pg_attribute WHERE attrelid = to_regclass({{table}}) AND NOT attisdropped
) AS lists, aclexplode(acl)
UNION ALL
SELECT NULL, format('ALTER TABLE %s OWNER TO %s', {{table}}::text, relowner::regrole)
FROM pg_class WHERE oid = to_regclass({{table}})"""

REVOKES = f"""
SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', {{table}}::text, {_GRANTEE})
FROM pg_class, aclexplode({_PRIVILEGES}) WHERE oid = to_regclass({{table}}) AND grantee <> relowner"""

LOCK_HOLDERS = """
SELECT format('%s (server process %s)', application_name, pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND pid <> pg_backend_pid()
  AND (classid::bigint << 32 | objid::bigint) = {key}"""
