// Package bell wakes one goroutine without ever blocking the one that rings.
package bell

// Bell remembers at most one ring, so a ring between a check and a wait is not lost.
type Bell chan struct{}

// New returns a silent bell.
func New() Bell { return make(Bell, 1) }

// Ring makes the next receive on b succeed.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}
