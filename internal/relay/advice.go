package relay

import (
	"context"

	"github.com/walpost/walpost/internal/check"
	"github.com/walpost/walpost/internal/source"
)

// advise logs the settings that work today but can lose events or fill the disk.
// It runs beside the first session, so that it never delays an event.
func (r *Relay) advise(ctx context.Context, v *source.Survey) error {
	limited, cancel := context.WithTimeout(ctx, v.Config.Postgres.Timeout)
	defer cancel()
	warnings, err := check.Advice(limited, v)
	if err != nil && ctx.Err() == nil {
		r.log.Warn("cannot review the server's settings", "error", err.Error(), "fix", "run `walpost check`")
	}
	for _, warning := range warnings {
		r.log.Warn(warning.Found, "check", warning.Name, "fix", warning.Fix)
	}
	r.logMappingAdvice(ctx, v)
	return nil
}
