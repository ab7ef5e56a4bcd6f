//go:build nogapchecks

package source

const gapChecksEnabled = false
