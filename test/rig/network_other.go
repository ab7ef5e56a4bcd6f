//go:build !linux

package rig

import "time"

const needsLinux = "network namespaces need Linux"

// Network exists only on Linux.
type Network struct{ namespace string }

// Isolate fails.
func Isolate(t T) { t.Fatalf(needsLinux) }

// StartNetwork fails.
func StartNetwork(t T) *Network {
	t.Fatalf(needsLinux)
	return nil
}

// SetRoundTrip fails.
func (*Network) SetRoundTrip(t T, _ time.Duration) time.Duration {
	t.Fatalf(needsLinux)
	return 0
}
