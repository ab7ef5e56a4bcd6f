package contract

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/walpost/walpost/decoder"
	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/fault"
	"github.com/walpost/walpost/internal/record"
)

func TestConfigThatNoRowCouldMeetIsRefusedAtBind(t *testing.T) {
	plain := config.Schema{Type: "J", Subject: "s"}
	avro := config.Schema{Type: "A", Subject: "s", Payload: config.PayloadAvro}
	pinned := config.Schema{Type: "A", Subject: "s", Payload: config.PayloadAvro, Version: 1}
	proto := config.Schema{Type: "P", Subject: "s", Payload: config.PayloadProtobuf}
	for _, c := range []struct {
		schemas      []config.Schema
		columns      string
		payload      uint32
		pass, shared bool
		want         string
	}{
		{schemas: []config.Schema{plain}, want: "no type column"},
		{schemas: []config.Schema{plain}, pass: true},
		{schemas: []config.Schema{plain}, columns: "headers"},
		{schemas: []config.Schema{avro}, columns: "type", want: "which schema wrote"},
		{schemas: []config.Schema{avro}, columns: "type schema_version"},
		{schemas: []config.Schema{pinned}, columns: "type"},
		{schemas: []config.Schema{pinned}, columns: "type", payload: pgtype.JSONOID, want: "holds JSON"},
		{schemas: []config.Schema{plain, proto}, columns: "type", payload: pgtype.JSONBOID, want: "holds JSON"},
		{schemas: []config.Schema{plain, proto}, columns: "type", payload: pgtype.JSONBOID, shared: true},
		{schemas: []config.Schema{proto}, columns: "type", payload: pgtype.JSONBOID, shared: true, want: "holds JSON"},
	} {
		set, err := Load(config.Contracts{Schemas: c.schemas})
		must(t, err)
		set.passUnlisted, set.shared = c.pass, c.shared
		rel := &decoder.Relation{OID: 1, Columns: []decoder.Column{{Name: "payload", Type: max(c.payload, pgtype.ByteaOID)}}}
		for name := range strings.FieldsSeq("id key " + c.columns) {
			rel.Columns = append(rel.Columns, decoder.Column{Name: name, Type: pgtype.TextOID})
		}
		_, err = set.Wrap(record.Standard{}).Bind(t.Context(), rel)
		if (err == nil) != (c.want == "") || err != nil && (fault.KindOf(err) != fault.Usage || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
