//go:build race

package rig

// Race reports whether this process, and so the walpost that it builds, has the
// race detector, which multiplies memory use and time.
const Race = true
