package source

import (
	"context"
	"fmt"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/record"
)

// guardBuilder refuses the events that must not be produced, whichever builder made them.
// The checkpoint topic is reserved under at-least-once delivery too: another relay may use it.
func (v *Survey) guardBuilder(builder record.Builder) record.Builder {
	return guardedBuilder{builder, v.Config.Kafka.CheckpointTopic}
}

type guardedBuilder struct {
	inner           record.Builder
	checkpointTopic string
}

func (b guardedBuilder) Bind(ctx context.Context, rel *decoder.Relation) (record.Mapping, error) {
	mapping, err := b.inner.Bind(ctx, rel)
	if err != nil {
		return nil, err
	}
	return &guardedMapping{mapping, b.checkpointTopic}, nil
}

type guardedMapping struct {
	record.Mapping
	checkpointTopic string
}

func (m *guardedMapping) Build(env *decoder.Envelope, event *record.Event) error {
	err := m.Mapping.Build(env, event)
	if event.Topic == m.checkpointTopic && !event.Skip {
		return fmt.Errorf("its topic %q is kafka.checkpoint_topic, which is reserved for checkpoints", event.Topic)
	}
	return err
}

// convertMessages gives builder the logical messages in UTF-8. SQL_ASCII declares no
// encoding, so its messages are sent as stored, like its rows.
func (v *Survey) convertMessages(builder record.Builder) record.Builder {
	if v.Server.Encoding == "UTF8" || v.Server.Encoding == "SQL_ASCII" {
		return builder
	}
	return record.Transcoder{Builder: builder, Encoding: v.Server.Encoding}
}
