package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
)

// MessagePrivileges describes who can call pg_logical_emit_message in the current
// database. Names are quoted for SQL. The role lists omit superusers.
type MessagePrivileges struct {
	// Signatures lists every overload; they differ between Postgres versions.
	Signatures []string
	// Public is set if PUBLIC can execute an overload.
	Public bool
	// Callers can execute an overload, directly or by inheritance.
	Callers []string
	// Writers own an outbox table or were granted INSERT on it or on one of its columns.
	Writers []string
}

// ReadMessagePrivileges reads them for the outbox tables with these OIDs.
func ReadMessagePrivileges(ctx context.Context, pool *pgxpool.Pool, tableOIDs []uint32) (p MessagePrivileges, err error) {
	err = pool.QueryRow(ctx, `
		WITH overloads AS (
			SELECT oid FROM pg_proc WHERE proname = 'pg_logical_emit_message' AND pronamespace = 'pg_catalog'::regnamespace
		), table_acls AS (
			SELECT coalesce(relacl, acldefault('r', relowner)) AS acl FROM pg_class WHERE oid = ANY ($1)
			UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = ANY ($1) AND NOT attisdropped)
		SELECT ARRAY(SELECT oid::regprocedure::text FROM overloads ORDER BY oid),
		       EXISTS (SELECT FROM overloads WHERE has_function_privilege('public', oid, 'EXECUTE')),
		       ARRAY(SELECT quote_ident(rolname) FROM pg_roles r WHERE NOT rolsuper
		             AND EXISTS (SELECT FROM overloads o WHERE has_function_privilege(r.oid, o.oid, 'EXECUTE')) ORDER BY rolname),
		       ARRAY(SELECT quote_ident(rolname) FROM pg_roles WHERE NOT rolsuper
		             AND oid IN (SELECT grantee FROM table_acls, aclexplode(acl) WHERE privilege_type = 'INSERT') ORDER BY rolname)`,
		tableOIDs).Scan(&p.Signatures, &p.Public, &p.Callers, &p.Writers)
	if err != nil {
		return p, fmt.Errorf("read the privileges on pg_logical_emit_message: %w", err)
	}
	return p, nil
}
