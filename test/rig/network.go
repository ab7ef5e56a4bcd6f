package rig

import (
	"net"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// DistantHost is the address from which programs in a Network connect.
const DistantHost = "10.0.0.2"

// command prepares a program to run in the network, or here if n is nil.
func (n *Network) command(program string, args ...string) *exec.Cmd {
	if n == nil {
		return exec.Command(program, args...)
	}
	// nsenter does not fork, so signals and measurements reach the program itself.
	return exec.Command("nsenter", slices.Concat([]string{"--net=" + n.namespace, program}, args)...)
}

// freeAddr is FreeAddr for a program in the network, or here if n is nil.
func (n *Network) freeAddr(t T) string {
	t.Helper()
	if n == nil {
		return FreeAddr(t)
	}
	return net.JoinHostPort(DistantHost, portOf(FreeAddr(t)))
}

// SleepUntil is exact to a tenth of a millisecond, where time.Sleep rounds up to a whole one.
func SleepUntil(due time.Time) {
	for left := time.Until(due); left > 0; left = time.Until(due) {
		timeout := unix.NsecToTimeval(left.Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // a signal only ends it early
	}
}
