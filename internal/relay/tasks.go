package relay

import (
	"context"
	"sync"
	"time"
)

// tasks are goroutines that end together.
type tasks struct {
	// ctx ends at close, or with the first task's error as its cause.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
}

func newTasks(ctx context.Context) *tasks {
	t := &tasks{}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t
}

func (t *tasks) spawn(task func(context.Context) error) {
	t.running.Go(func() {
		if err := task(t.ctx); err != nil {
			t.cancel(err)
		}
	})
}

func (t *tasks) every(period time.Duration, task func(context.Context) error) {
	t.spawn(func(ctx context.Context) error {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return nil
			}
			if err := task(ctx); err != nil {
				return err
			}
		}
	})
}

func (t *tasks) close() {
	t.cancel(nil)
	t.running.Wait()
}
