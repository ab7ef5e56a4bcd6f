package replication

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"
)

// DefaultTimeZones returns the zones in which sessions of this database start: that of
// our role, then those that ALTER DATABASE or ALTER ROLE set. It opens a connection of its
// own, because a session with a pinned TimeZone cannot see the server's setting.
func (db *DB) DefaultTimeZones(ctx context.Context) ([]string, error) {
	conf, err := db.connConfig()
	if err != nil {
		return nil, err
	}
	delete(conf.RuntimeParams, "TimeZone")
	conn, err := pgconn.ConnectConfig(ctx, conf)
	if err != nil {
		return nil, fmt.Errorf("read the default TimeZone: %w", err)
	}
	defer hangUp(conn)
	result := conn.ExecParams(ctx, `
		SELECT current_setting('TimeZone') UNION ALL
		SELECT substr(setting, length('TimeZone=') + 1) FROM pg_db_role_setting, unnest(setconfig) setting
		WHERE setting ILIKE 'TimeZone=%'
		  AND setdatabase IN (CASE WHEN setrole <> 0 THEN 0::oid END, (SELECT oid FROM pg_database WHERE datname = current_database()))`,
		nil, nil, nil, nil).Read()
	if result.Err != nil {
		return nil, fmt.Errorf("read the default TimeZone: %w", result.Err)
	}
	var zones []string
	for _, row := range result.Rows {
		zones = append(zones, string(row[0]))
	}
	return zones, nil
}
