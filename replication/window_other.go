//go:build !linux

package replication

import "net"

// window never narrows here. Gulping was measured on Linux's TCP stack alone.
type window struct {
	conn net.Conn
	size int
}

func (*window) narrow() bool    { return false }
func (*window) widen()          {}
func (*window) trickling() bool { return false }
func (*window) forget()         {}
