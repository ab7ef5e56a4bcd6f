//go:build !nogapchecks

package source

// gapChecksEnabled is false only in a test build, which shows that cleanup is safe without them.
const gapChecksEnabled = true
