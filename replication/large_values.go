package replication

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime/debug"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/fault"
)

// newFrontend is the pgconn.BuildFrontendFunc of every connection.
func newFrontend(r io.Reader, w io.Writer) *pgproto3.Frontend {
	return pgproto3.NewFrontend(&reclaimingReader{Reader: r}, w)
}

// reclaimingReader returns unused memory to the OS before it fills the buffer of a large
// message. Otherwise the buffer of the previous large row would still be resident.
type reclaimingReader struct {
	io.Reader
	// unfilledBytes is the part of the last buffer that the last Read did not fill.
	unfilledBytes int
}

func (r *reclaimingReader) Read(p []byte) (int, error) {
	if len(p) > decoder.LargeRowBytes && len(p) != r.unfilledBytes {
		debug.FreeOSMemory()
	}
	n, err := r.Reader.Read(p)
	r.unfilledBytes = len(p) - n
	return n, err
}

// ExecUnbuffered runs one statement in conn's open transaction, with values as its bytea
// parameters. It writes values directly to the socket, whereas pgconn would copy them into
// its write buffer. After an error that is not a *pgconn.PgError, conn is closed.
func ExecUnbuffered(ctx context.Context, conn *pgconn.PgConn, sql string, values [][]byte) error {
	if _, err := conn.Prepare(ctx, "", sql, nil); err != nil {
		return err
	}
	socket := conn.Conn()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	messages := encodeExecution(values)
	_, err := messages.WriteTo(socket)
	var statementErr error
	for err == nil {
		var message pgproto3.BackendMessage
		message, err = conn.ReceiveMessage(ctx)
		switch m := message.(type) {
		case *pgproto3.ErrorResponse:
			statementErr = pgconn.ErrorResponseToPgError(m)
		case *pgproto3.ReadyForQuery:
			return statementErr
		}
	}
	_ = socket.Close()
	hangUp(conn)
	return err
}

// encodeExecution returns the Bind, Execute and Sync messages for the unnamed statement.
// The result references values, which it sends in binary format.
func encodeExecution(values [][]byte) net.Buffers {
	// The type, the length, two empty names, and one format code for all parameters.
	header := binary.BigEndian.AppendUint16([]byte{'B', 0, 0, 0, 0, 0, 0, 0, 1, 0, 1}, uint16(len(values)))
	resultFormatCount := []byte{0, 0}
	messages, bindLength := net.Buffers{header}, len(header)-1+len(resultFormatCount)
	for _, value := range values {
		valueLength := int32(len(value))
		if value == nil {
			valueLength = -1
		}
		messages = append(messages, binary.BigEndian.AppendUint32(nil, uint32(valueLength)), value)
		bindLength += 4 + len(value)
	}
	binary.BigEndian.PutUint32(header[1:], uint32(bindLength))
	trailer, _ := (&pgproto3.Execute{}).Encode(resultFormatCount) // only an oversized message fails
	trailer, _ = (&pgproto3.Sync{}).Encode(trailer)
	return append(messages, trailer)
}

// OversizedRowRemedy is the remedy for a row that can be neither sent nor stored as a dead letter.
// A slot cannot skip one row, so the remedy replaces the slot.
const OversizedRowRemedy = "stop the relays and move the row to another table: " +
	"CREATE TABLE oversized_rows AS WITH moved AS (DELETE FROM THE_OUTBOX WHERE THE_ROW_CONDITION RETURNING *) SELECT * FROM moved; " +
	"then run `walpost drop` and `walpost recover --resend`. Logical messages and deleted rows that the slot has not delivered are lost"

// explainOversizedRow adds the remedy to the error with which Postgres fails to format a row
// of 1 GB or more as text. It returns any other err unchanged.
func explainOversizedRow(err error, response *pgproto3.ErrorResponse) error {
	// The routine names are the same in every language of the server.
	switch response.Routine {
	case "enlargeStringInfo", "MemoryContextSizeFailure", "palloc", "byteaout":
		if response.Code != "53200" { // out_of_memory is transient
			return fault.New(fault.Outage, "Postgres cannot send a row whose text has 1 GB or more (bytea doubles as text): %w", err).Fix(OversizedRowRemedy)
		}
	}
	return err
}
