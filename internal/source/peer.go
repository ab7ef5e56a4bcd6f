package source

import (
	"cmp"
	"context"
	"fmt"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/store"
)

// SurveyPeer surveys any slot of the database from its stored sources, without its relay's config.
// That relay may be stopped, and then nobody has recorded its gap.
func (v *Survey) SurveyPeer(ctx context.Context, name string) (*Survey, error) {
	peer := v.Store()
	peer.Slot = name
	row, err := peer.Read(ctx)
	if err != nil || row == nil {
		return nil, cmp.Or(err, store.ErrRowChanged)
	}
	conf := config.Default()
	conf.Postgres.Slot, conf.Postgres.Publication, conf.Messages.Prefix = name, row.Sources.Publication, row.Sources.Prefix
	for _, t := range row.Sources.Tables {
		conf.Tables = append(conf.Tables, config.Table{Name: t.Configured})
	}
	theirs, err := Source{Config: &conf, DB: v.DB}.Survey(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("look at slot %q: %w", name, err)
	}
	if theirs.Row == nil || theirs.Row.Era != row.Era {
		return nil, store.ErrRowChanged
	}
	return theirs, nil
}
