package replication

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/walpost/walpost/internal/fault"
)

// Errors that callers act on.
var (
	// ErrSlotBusy means that another connection holds the slot.
	ErrSlotBusy = errors.New("the slot is in use")
	// ErrNoPublication means that the stream has come to changes written while the
	// publication did not exist. They can never be read.
	ErrNoPublication = errors.New("the stream reached changes made while the publication did not exist")
	// ErrStandbyBehind means that a standby in synchronized_standby_slots did not receive a write in time.
	ErrStandbyBehind = errors.New("a standby in synchronized_standby_slots lacks the write")
	// ErrSilent means that the server sent nothing for too long.
	ErrSilent = errors.New("the stream went silent")
)

// SQLSTATE codes.
const (
	codeProtocolViolation     = "08P01"
	codeInvalidAuthorization  = "28000"
	codeInvalidPassword       = "28P01"
	codeUnknownDatabase       = "3D000"
	CodeInsufficientPrivilege = "42501"
	codeSyntaxError           = "42601"
	codeUndefinedColumn       = "42703"
	CodeUndefinedTable        = "42P01"
	CodeReadOnly              = "25006"
	CodeLockNotAvailable      = "55P03"
	CodeDiskFull              = "53100"
	codeUndefinedObject       = "42704"
	codeDuplicateObject       = "42710"
	codeTooManyConnections    = "53300"
	codeLimitExceeded         = "53400"
	codeNotInPrerequisite     = "55000"
	codeObjectInUse           = "55006"
	codeCannotConnectNow      = "57P03"
	codeUndefinedFile         = "58P01"
)

// HasCode reports whether err holds a server error with that SQLSTATE. A
// multi-host connect joins one error for each host, so it looks at them all.
func HasCode(err error, code string) bool {
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case *pgconn.PgError:
		return e.Code == code
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(e.Unwrap(), func(err error) bool { return HasCode(err, code) })
	case interface{ Unwrap() error }:
		return HasCode(e.Unwrap(), code)
	}
	return false
}

// ShuttingDown reports whether the server refused a connection because it is stopping.
func ShuttingDown(err error) bool { return HasCode(err, codeCannotConnectNow) }

// urlFault leaves the URL out: pgconn masks passwords only in URLs that parse.
func urlFault(err error) error {
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return fault.New(fault.Setup, "a file that the Postgres URL names: %w", file).Fix("correct the path, or make it readable")
	}
	return fault.New(fault.Usage, "the Postgres URL or a PG* variable is malformed").
		Fix("write it as postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=prefer, with special characters percent-encoded")
}

// hasClass reports whether err is a server error whose SQLSTATE starts with class.
func hasClass(err error, class string) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && strings.HasPrefix(e.Code, class)
}

// OutOfConnections reports whether the server has no free connection or WAL sender.
func OutOfConnections(err error) bool { return HasCode(err, codeTooManyConnections) }

// IsRefused reports whether the server refused a statement, as opposed to ending the connection.
func IsRefused(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	return ok && e.SeverityUnlocalized == "ERROR"
}
