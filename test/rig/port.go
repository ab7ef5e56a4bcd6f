package rig

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// Linux and macOS give outgoing connections ports from 32768 up. Below that,
// nothing takes a server's port while the server is down.
const firstPort, lastPort = 20000, 32000

// FreeAddr reserves a loopback address until the test ends. Nothing listens on
// it, so it also serves as an unreachable server.
//
// The reservation is a UDP socket on the same number. Every process that uses
// the rig respects it, and it vanishes with its owner.
func FreeAddr(t T) string {
	t.Helper()
	for range 1000 {
		addr := "127.0.0.1:" + strconv.Itoa(firstPort+rand.IntN(lastPort-firstPort))
		reservation, err := net.ListenPacket("udp4", addr)
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp4", addr)
		if err != nil {
			_ = reservation.Close()
			continue
		}
		_ = probe.Close()
		t.Cleanup(func() { _ = reservation.Close() })
		return addr
	}
	t.Fatalf("no free port between %d and %d", firstPort, lastPort)
	return ""
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
