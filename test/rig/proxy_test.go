package rig

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// A fault that silently did nothing would let every test that uses it pass.
func TestProxyFaultsTakeEffect(t *testing.T) {
	t.Parallel()
	proxy := StartProxy(t, startEcho(t))
	dial := func() net.Conn {
		conn, err := net.Dial("tcp4", proxy.Addr())
		must(t, "dial", err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	receive := func(conn net.Conn, limit time.Duration) error {
		_ = conn.SetReadDeadline(time.Now().Add(limit))
		_, err := conn.Read(make([]byte, 1))
		return err
	}
	echo := func(conn net.Conn, limit time.Duration) error {
		_, _ = conn.Write([]byte{1})
		return receive(conn, limit)
	}
	wantSilence := func(fault string, conn net.Conn) {
		if err := echo(conn, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%s: got %v, want silence", fault, err)
		}
	}

	conn := dial()
	must(t, "echo", echo(conn, Patience))
	for name, fault := range map[string]func(){"Blackhole": proxy.Blackhole, "BlackholeReplies": proxy.BlackholeReplies} {
		fault()
		wantSilence(name, conn)
		wantSilence(name+", new connection", dial())
		proxy.Restore()
		must(t, "receive the byte that was held", receive(conn, Patience))
	}

	proxy.BlackholeExisting()
	wantSilence("BlackholeExisting", conn)
	must(t, "echo on a new connection", echo(dial(), Patience))

	proxy.Cut()
	if err := receive(conn, Patience); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("Cut: got %v, want a closed connection", err)
	}
	Eventually(t, "connections to be refused", func() bool {
		conn, err := net.Dial("tcp4", proxy.Addr())
		if err == nil {
			_ = conn.Close()
		}
		return err != nil
	})
	proxy.Retarget(startEcho(t))
	proxy.Restore()
	must(t, "echo after Restore", echo(dial(), Patience))
}

func startEcho(t *testing.T) string {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	must(t, "listen", err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestTamperingRewritesBothDirections(t *testing.T) {
	t.Parallel()
	pg := StartPostgres(t, PostgresOptions{})
	proxy := pg.TamperingProxy(Tamper{
		Startup: func(params map[string]string) { params["application_name"] = "left" },
		Reply:   func(message []byte) []byte { return bytes.ReplaceAll(message, []byte("left!"), []byte("right")) },
	})
	conn, err := pgconn.Connect(t.Context(), pg.URLWith(URLOptions{Addr: proxy.Addr()}))
	must(t, "connect", err)
	defer conn.Close(t.Context())
	results, err := conn.Exec(t.Context(), "SELECT current_setting('application_name') || '!'").ReadAll()
	must(t, "query", err)
	if got := string(results[0].Rows[0][0]); got != "right" {
		t.Fatalf("got %q, want both rewrites applied", got)
	}
}
