// Package retry holds the one backoff policy that every reconnect uses.
package retry

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v7"
)

// Backoff returns delays that double from 25 ms up to limit, each spread by 30%.
func Backoff(limit time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     25 * time.Millisecond,
		RandomizationFactor: 0.3,
		Multiplier:          2,
		MaxInterval:         limit,
	}
}

// Sleep waits for d, or returns the cause of ctx's end.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
