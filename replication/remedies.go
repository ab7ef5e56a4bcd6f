package replication

import (
	"crypto/tls"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/internal/fault"
)

// operation is what failed. Postgres uses one SQLSTATE for unrelated causes, such as 53400
// for max_replication_slots and for temp_file_limit, and the operation tells them apart.
type operation int

const (
	opQuery operation = iota
	opConnect
	opCreateSlot
)

type operationError struct {
	operation operation
	err       error
}

func (e *operationError) Error() string { return e.err.Error() }
func (e *operationError) Unwrap() error { return e.err }

func findOperation(err error) operation {
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return opConnect
	}
	if failed, ok := errors.AsType[*operationError](err); ok {
		return failed.operation
	}
	return opQuery
}

const directConnection = "connect directly to Postgres, not through a pooler such as PgBouncer, Supavisor, RDS Proxy or a -pooler host"

// Explain adds the remedy to an error from Postgres that has none yet.
func (db *DB) Explain(err error) error {
	if err == nil || fault.RemedyOf(err) != "" || fault.KindOf(err) != fault.Outage {
		return err
	}
	role := Quote(db.Config().ConnConfig.User)
	if findOperation(err) == opConnect {
		return explainConnect(err, role)
	}
	return explainStatement(err, role)
}

func explainConnect(err error, role string) error {
	setup, outage := fault.New(fault.Setup, "%w", err), fault.New(fault.Outage, "%w", err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case HasCode(err, codeInvalidPassword):
		return setup.Fix("correct the password of role %s in the URL, PGPASSWORD, the password file or postgres.password_file", role)
	case HasCode(err, codeInvalidAuthorization):
		return setup.Fix("check that role %s exists, and that pg_hba.conf lets it in from this host with this sslmode and certificate", role)
	case HasCode(err, codeUnknownDatabase):
		return setup.Fix("name the database that holds the outbox in the URL")
	case HasCode(err, CodeInsufficientPrivilege):
		return setup.Fix("grant CONNECT on the database, and run: ALTER ROLE %s REPLICATION; (on RDS: GRANT rds_replication TO %s;)", role, role)
	case HasCode(err, codeProtocolViolation):
		return setup.Fix(directConnection)
	case badCertificate:
		return setup.Fix("give the server's CA as sslrootcert in the URL, and reach it by a name in its certificate")
	case HasCode(err, codeTooManyConnections):
		return outage.Fix("raise max_wal_senders or max_connections")
	case strings.Contains(err.Error(), "standby"):
		return outage.Fix("point --postgres at the primary, or list every host in the URL")
	}
	return outage.Fix("start Postgres, or correct the host and port in --postgres")
}

func explainStatement(err error, role string) error {
	setup, outage := fault.New(fault.Setup, "%w", err), fault.New(fault.Outage, "%w", err)
	switch {
	case HasCode(err, codeLimitExceeded) && findOperation(err) == opCreateSlot:
		return setup.Fix("drop an unused slot or raise max_replication_slots; creating walpost's slot needs two free ones")
	case HasCode(err, codeLimitExceeded):
		return TempFileLimitFault(err, role)
	case HasCode(err, CodeLockNotAvailable):
		return outage.Fix("let the transaction that holds the lock finish, or end it; pg_locks shows it")
	case IsRefused(err):
		return outage.Fix("remove the cause that Postgres names; its log has the statement")
	}
	return outage.Fix("check Postgres, its log and the network")
}

// TempFileLimitFault adds the remedy to cause, which is about the temp_file_limit of the quoted role.
func TempFileLimitFault(cause error, role string) *fault.Error {
	return fault.New(fault.Setup, "%w", cause).
		Fix("walpost copies the rows that it sends from a table to a temporary file, so as a superuser run: ALTER ROLE %s SET temp_file_limit = -1;", role)
}
