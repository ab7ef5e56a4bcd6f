package rig

import (
	"bufio"
	"encoding/binary"
	"io"

	"github.com/jackc/pgx/v5/pgproto3"
)

// Tamper rewrites the Postgres protocol, to imitate a pooler or a server's bug.
// Clients must connect without TLS, and the functions are called concurrently.
type Tamper struct {
	// Startup edits a connection's startup parameters.
	Startup func(params map[string]string)
	// Reply returns the bytes that replace one message from the server. The
	// message is whole: its type byte, its length and its body.
	Reply func(message []byte) []byte
}

// TamperingProxy starts a proxy to the server that applies tamper.
func (pg *Postgres) TamperingProxy(tamper Tamper) *Proxy {
	pg.t.Helper()
	return startProxy(pg.t, pg.Addr(), tamper.requests, tamper.replies)
}

func (tamper Tamper) requests(client io.Reader) io.Reader {
	if tamper.Startup == nil {
		return client
	}
	sent := false
	return io.MultiReader(&chunkReader{next: func() ([]byte, error) {
		if sent {
			return nil, io.EOF
		}
		sent = true
		message, err := readMessage(client, 0)
		if err != nil {
			return nil, err
		}
		var startup pgproto3.StartupMessage
		if isStartup := startup.Decode(message[4:]) == nil; !isStartup {
			return message, nil // a request to cancel a query
		}
		tamper.Startup(startup.Parameters)
		return startup.Encode(nil)
	}}, client)
}

func (tamper Tamper) replies(server io.Reader) io.Reader {
	if tamper.Reply == nil {
		return server
	}
	buffered := bufio.NewReader(server)
	return &chunkReader{next: func() ([]byte, error) {
		message, err := readMessage(buffered, 1)
		if err != nil {
			return nil, err
		}
		return tamper.Reply(message), nil
	}}
}

// readMessage reads a message whose length, which counts itself, follows typeBytes.
func readMessage(r io.Reader, typeBytes int) ([]byte, error) {
	message := make([]byte, typeBytes+4)
	if _, err := io.ReadFull(r, message); err != nil {
		return nil, err
	}
	length := max(4, binary.BigEndian.Uint32(message[typeBytes:]))
	message = append(message, make([]byte, length-4)...)
	_, err := io.ReadFull(r, message[typeBytes+4:])
	return message, err
}

type chunkReader struct {
	next func() ([]byte, error)
	rest []byte
}

func (r *chunkReader) Read(b []byte) (n int, err error) {
	for len(r.rest) == 0 {
		if r.rest, err = r.next(); err != nil {
			return 0, err
		}
	}
	n = copy(b, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
