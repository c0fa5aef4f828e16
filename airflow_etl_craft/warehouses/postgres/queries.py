"""Questions for PostgreSQL's catalog. ``{table}`` is a quoted name inside a string literal, and ``{column}``
is a literal of a column's name: by default the table's row_id.
"""

SCHEMA_OF = """
SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE c.oid = to_regclass({table}) AND nspname <> 'pg_catalog'"""

# The table with its partitions and heirs, which a statement on the table reaches too.
_FAMILY = """
WITH RECURSIVE family (oid) AS (
  SELECT to_regclass({table})::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid)"""


def _names(numbers: str, table: str) -> str:
    """Spell the names of some of a table's columns, given their numbers. An expression's name is NULL."""
    return f"""ARRAY(
    SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY AS k(attnum, place)
    LEFT JOIN pg_attribute a ON (attrelid, a.attnum) = ({table}, k.attnum) ORDER BY place)"""


_INDEX_COLUMNS = _names("indkey[0:indnkeyatts - 1]", "indrelid")

TABLE = f"""{_FAMILY}
SELECT relkind::text, relhassubclass, obj_description(c.oid, 'pg_class'),
  relhasrules OR row_security_active(c.oid)
    OR EXISTS (SELECT FROM pg_trigger JOIN family ON tgrelid = family.oid WHERE NOT tgisinternal),
  EXISTS (SELECT FROM pg_class JOIN family USING (oid) WHERE relhastriggers)
    OR EXISTS (SELECT FROM pg_index JOIN family ON indrelid = family.oid
      WHERE (indisunique OR indisexclusion) AND {_INDEX_COLUMNS} <> ARRAY[{{column}}])
FROM pg_class c WHERE c.oid = to_regclass({{table}})"""

# Every statement that reads a table holds a lock on it until the transaction ends.
IS_LOCKED_BY_US = f"""{_FAMILY}
SELECT 1 FROM pg_locks JOIN family ON relation = family.oid WHERE pid = pg_backend_pid() LIMIT 1"""

# Rows of (the statement that pauses a trigger that fires on UPDATE, the one that resumes it).
UPDATE_TRIGGERS = f"""{_FAMILY}
SELECT format('ALTER TABLE ONLY %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
  format('ALTER TABLE ONLY %s ENABLE %s TRIGGER %I',
    tgrelid::regclass, CASE tgenabled WHEN 'A' THEN 'ALWAYS' END, tgname)
FROM pg_trigger JOIN family ON tgrelid = family.oid
WHERE NOT tgisinternal AND tgenabled IN ('O', 'A') AND tgtype & 16 > 0"""

VIEW_TEXT = "SELECT pg_get_viewdef(oid) FROM pg_class WHERE oid = to_regclass({table}) AND relkind IN ('v', 'm')"

VIEW = """
SELECT COALESCE(' WITH (' || array_to_string(reloptions, ', ') || ')', ''), pg_get_viewdef(c.oid),
  relkind <> 'v' OR relhastriggers OR EXISTS (SELECT FROM pg_attrdef WHERE adrelid = c.oid)
    OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN')
FROM pg_class c WHERE c.oid = to_regclass({table})"""

# Rows of (column or NULL, statement)
VIEW_COMMENTS = """
SELECT attname, format('COMMENT ON %s %s%s IS %L',
  CASE objsubid WHEN 0 THEN 'VIEW' ELSE 'COLUMN' END, {table}::text, '.' || quote_ident(attname), description)
FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
WHERE (classoid, objoid) = ('pg_class'::regclass, to_regclass({table}))"""

# The views that read a column, or any if that is '', and the views above those. Each follows all that it reads.
VIEWS_ABOVE = """
WITH RECURSIVE above (oid, depth) AS (
  SELECT to_regclass({table})::oid, 0
  UNION
  SELECT ev_class, depth + 1 FROM above
  JOIN pg_depend ON (classid, refclassid, refobjid) = ('pg_rewrite'::regclass, 'pg_class'::regclass, above.oid)
  JOIN pg_rewrite r ON r.oid = objid AND ev_class <> above.oid AND rulename = '_RETURN'
  LEFT JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
  WHERE depth < 100 AND (depth > 0 OR {column} IN ('', attname)))
SELECT nspname, relname FROM above JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
WHERE depth > 0 GROUP BY 1, 2 ORDER BY MAX(depth)"""

# Here ``{table}`` is a type.
LABELS = "SELECT enumlabel FROM pg_enum WHERE enumtypid = to_regtype({table})"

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

INDEXES = f"""
SELECT indexrelid::regclass::text, indisunique, {_INDEX_COLUMNS}
FROM pg_index WHERE indrelid = to_regclass({{table}}) AND indpred IS NULL"""

# One that is checked only at the commit, and does nothing to the rows, lets them be deleted and inserted again.
REFERRING_KEYS = f"""{_FAMILY}
SELECT conname, nspname, relname, {_names("conkey", "conrelid")}, {_names("confkey", "confrelid")},
  row_security_active(conrelid)
FROM pg_constraint JOIN family ON confrelid = family.oid
JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE conparentid = 0 AND NOT (condeferred AND confdeltype = 'a')"""

_PUBLISHED_AS = """pg_publication JOIN pg_publication_tables USING (pubname)
  JOIN pg_namespace n ON nspname = schemaname WHERE (n.oid, tablename) = (this.relnamespace, this.relname)"""

# Those of the table and its partitions whose changes are published, though they have no key to send
LACKING_A_REPLICA_IDENTITY = f"""{_FAMILY}
SELECT oid::regclass::text FROM pg_class c JOIN family USING (oid) WHERE relkind = 'r' AND relreplident = 'd'
  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = {{column}})
  AND EXISTS (
    SELECT FROM pg_class this, {_PUBLISHED_AS}
    AND this.oid IN (c.oid, to_regclass({{table}})) AND (pubupdate OR pubdelete))"""

# Rows of (label, the statement that puts it on a new table or NULL, whether a new table gets it anyway).
# Whatever PostgreSQL records as depending on the table is listed, also kinds that this file has never heard of.
DEPENDENTS = f"""
WITH this AS (SELECT *, oid::regclass AS name FROM pg_class WHERE oid = to_regclass({{table}})),
own_columns AS (
  SELECT a.*, typstorage FROM this, pg_attribute a JOIN pg_type t ON t.oid = atttypid
  WHERE attrelid = this.oid AND attnum > 0 AND NOT attisdropped AND attname <> {{column}}),
recorded AS (
  SELECT DISTINCT classid, objid FROM this JOIN pg_type t ON t.oid = reltype, pg_depend
  WHERE deptype <> 'i' AND (refclassid = 'pg_class'::regclass AND refobjid = this.oid
    OR refclassid = 'pg_type'::regclass AND refobjid IN (t.oid, typarray))),
rebuilt (classid, objid, label, statement) AS (
  SELECT tableoid, c.oid, 'constraint ' || conname,
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(c.oid))
  FROM this, pg_constraint c WHERE conrelid = this.oid AND confrelid <> this.oid AND contype NOT IN ('n', 't')
  UNION ALL
  SELECT 'pg_class'::regclass, indexrelid, 'index ' || indexrelid::regclass, pg_get_indexdef(indexrelid)
  FROM this, pg_index WHERE indrelid = this.oid
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conindid) = (indrelid, indexrelid))
  UNION ALL
  SELECT d.tableoid, d.oid, 'the default of ' || attname,
    format('ALTER TABLE %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname, pg_get_expr(adbin, adrelid))
  FROM own_columns JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum) WHERE attgenerated = ''
  UNION ALL
  SELECT NULL, NULL, 'NOT NULL on ' || attname,
    format('ALTER TABLE %s ALTER %I SET NOT NULL', attrelid::regclass, attname)
  FROM own_columns WHERE attnotnull
  UNION ALL
  SELECT NULL, NULL, 'its storage options', format('ALTER TABLE %s SET (%s)', name, array_to_string(reloptions, ', '))
  FROM this WHERE reloptions IS NOT NULL
  UNION ALL
  SELECT NULL, NULL, 'its replica identity', format('ALTER TABLE %s REPLICA IDENTITY FULL', name)
  FROM this WHERE relreplident = 'f'),
pinning (label) AS (
  SELECT CASE WHEN ev_class <> this.oid THEN 'view ' || ev_class::regclass
    ELSE pg_describe_object(classid, objid, 0) END
  FROM this, recorded LEFT JOIN pg_rewrite r ON (classid, objid) = (r.tableoid, r.oid)
  LEFT JOIN pg_constraint c ON (classid, objid) = (c.tableoid, c.oid)
  WHERE contype IS DISTINCT FROM 'n'
    AND NOT EXISTS (SELECT FROM rebuilt WHERE (rebuilt.classid, rebuilt.objid) = (recorded.classid, recorded.objid))
  UNION
  SELECT 'the settings of column ' || attname FROM own_columns
  WHERE attidentity <> '' OR attgenerated <> '' OR attstattarget >= 0 OR attoptions IS NOT NULL
    OR attstorage <> typstorage OR attcompression <> ''
  UNION
  SELECT 'the settings of index ' || indexrelid::regclass FROM this, pg_index
  WHERE indrelid = this.oid AND (indisclustered OR obj_description(indexrelid, 'pg_class') IS NOT NULL)
  UNION
  SELECT 'the comment on ' || label FROM rebuilt JOIN pg_description ON (classoid, objoid) = (classid, objid)
  UNION
  SELECT label FROM this, LATERAL (VALUES
    ('row security', relrowsecurity OR relforcerowsecurity),
    ('partitioning', relkind = 'p' OR relispartition),
    ('its inheritance', NOT relispartition AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = this.oid)),
    ('its replica identity', relreplident IN ('i', 'n')),
    ('its being unlogged', relpersistence <> 'p'),
    ('its composite type', reloftype <> 0),
    ('its tablespace', reltablespace NOT IN (
      0, COALESCE((SELECT oid FROM pg_tablespace WHERE spcname = current_setting('default_tablespace')), 0))),
    ('its access method', relam NOT IN (
      0, (SELECT oid FROM pg_am WHERE amname = current_setting('default_table_access_method')))),
    ('its TOAST options', EXISTS (
      SELECT FROM pg_class t WHERE t.oid = this.reltoastrelid AND t.reloptions IS NOT NULL)),
    ('its security label', EXISTS (
      SELECT FROM pg_seclabel WHERE (classoid, objoid) = ('pg_class'::regclass, this.oid))),
    ('its subscription', EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = this.oid)),
    ('its extension', EXISTS (
      SELECT FROM pg_depend WHERE (classid, objid) = ('pg_class'::regclass, this.oid) AND deptype = 'e'))
  ) AS features (label, present) WHERE present)
SELECT label, statement, false FROM rebuilt
UNION ALL SELECT label, NULL, false FROM pinning
UNION ALL SELECT 'publication ' || pubname, NULL, true FROM this, {_PUBLISHED_AS}"""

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

WRITERS = f"""
SELECT {_GRANTEE} FROM pg_class, aclexplode({_PRIVILEGES})
WHERE oid = to_regclass({{table}}) AND privilege_type IN ('INSERT', 'UPDATE', 'DELETE')"""

REVOKES = f"""
SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', {{table}}::text, {_GRANTEE})
FROM pg_class, aclexplode({_PRIVILEGES}) WHERE oid = to_regclass({{table}}) AND grantee <> relowner"""

LOCK_HOLDERS = """
SELECT format('%s (server process %s)', application_name, pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND pid <> pg_backend_pid()
  AND (classid::bigint << 32 | objid::bigint) = {key}"""
