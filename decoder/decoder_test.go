package decoder

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgtype"
)

var be = binary.BigEndian

func begin(lsn uint64) []byte { return append(be.AppendUint64([]byte{'B'}, lsn), make([]byte, 12)...) }

func commit(lsn, end uint64) []byte {
	return append(be.AppendUint64(be.AppendUint64([]byte{'C', 0}, lsn), end), make([]byte, 8)...)
}

func relation(types ...uint32) []byte {
	m := be.AppendUint16(append(be.AppendUint32([]byte{'R'}, 7), "public\x00outbox\x00d"...), uint16(len(types)))
	for i, typ := range types {
		m = be.AppendUint32(be.AppendUint32(fmt.Appendf(m, "\x00c%d\x00", i), typ), 0xffffffff)
	}
	return m
}

func insert(oid uint32, values ...[]byte) []byte {
	m := be.AppendUint16(append(be.AppendUint32([]byte{'I'}, oid), 'N'), uint16(len(values)))
	for _, value := range values {
		if value == nil {
			m = append(m, 'n')
		} else {
			m = append(be.AppendUint32(append(m, 't'), uint32(len(value))), value...)
		}
	}
	return m
}

func message(transactional byte, content string) []byte {
	m := append(append([]byte{'M', transactional}, make([]byte, 8)...), "p\x00"...)
	return append(be.AppendUint32(m, uint32(len(content))), content...)
}

func must(t testing.TB, d *Decoder, data []byte, want Kind) {
	t.Helper()
	if kind, err := d.Decode(data); kind != want || err != nil {
		t.Fatalf("message %q: kind %d, %v; want kind %d", data[0], kind, err, want)
	}
}

// inTransaction returns a decoder that knows relation 7, of three text columns.
func inTransaction(t testing.TB) *Decoder {
	var d Decoder
	must(t, &d, begin(0x10), Begin)
	must(t, &d, relation(pgtype.TextOID, pgtype.TextOID, pgtype.TextOID), Ignored)
	return &d
}

var row = insert(7, []byte("id"), nil, []byte{})

func TestEventsAreNumberedWithinTheirTransaction(t *testing.T) {
	d := inTransaction(t)
	must(t, d, row, Event)
	if v := d.Envelope().Values; string(v[0]) != "id" || v[1] != nil || v[2] == nil || len(v[2]) != 0 {
		t.Fatalf("values are %q; NULL and empty must stay apart", v)
	}
	must(t, d, message(0, "outside"), Ignored)
	must(t, d, message(1, "{}"), Event)
	if got := fmt.Sprintf("%s %s", d.Envelope().Position, d.Envelope().Values); got != "0000000000000010-00000001 [p {}]" {
		t.Fatal(got)
	}
	must(t, d, commit(0x10, 0x18), Commit)
	if d.EndLSN() != 0x18 || d.InTransaction() {
		t.Fatalf("end LSN %s", d.EndLSN())
	}
	must(t, d, begin(0x18), Begin)
	must(t, d, row, Event)
	if got := d.Envelope().Position; got != (Position{LSN: 0x18}) {
		t.Fatal(got)
	}
}

func TestRelationChangesItsPointerOnlyWithItsLayout(t *testing.T) {
	d := inTransaction(t)
	must(t, d, row, Event)
	first := d.Envelope().Relation
	must(t, d, relation(pgtype.TextOID, pgtype.TextOID, pgtype.TextOID), Ignored)
	must(t, d, row, Event)
	if d.Envelope().Relation != first {
		t.Fatal("the same layout got a new pointer")
	}
	must(t, d, append(be.AppendUint32([]byte{'Y'}, 20000), "\x00bytea\x00"...), Ignored)
	must(t, d, relation(pgtype.TextOID, pgtype.TextOID, 20000), Ignored)
	must(t, d, row, Event)
	if got := d.Envelope().Relation; got == first || got.Columns[2].Type != pgtype.ByteaOID {
		t.Fatalf("a domain over bytea gave %+v", got)
	}
}

func TestDamagedMessagesAreErrors(t *testing.T) {
	bad := [][]byte{{'?'}, begin(1), insert(8), insert(7, nil), append(slices.Clone(row), 0), append(insert(7, nil, nil, nil)[:10], 'u')}
	for _, whole := range [][]byte{row, relation(1, 2), message(1, "content"), commit(1, 2)} {
		for n := range whole {
			bad = append(bad, whole[:n]) // with the rest still behind it, as in the read buffer
		}
	}
	for _, data := range bad {
		if _, err := inTransaction(t).Decode(data); err == nil {
			t.Errorf("%q was accepted", data)
		}
	}
	for _, data := range [][]byte{row, commit(1, 2), message(1, "")} {
		if _, err := new(Decoder).Decode(data); err == nil {
			t.Errorf("%q was accepted outside a transaction", data)
		}
	}
}

func TestATransactionAllocatesNothing(t *testing.T) {
	d := inTransaction(t)
	messages := [][]byte{row, commit(1, 2), begin(3)}
	allocations := testing.AllocsPerRun(100, func() {
		for _, m := range messages {
			if _, err := d.Decode(m); err != nil {
				t.Fatal(err)
			}
		}
	})
	if allocations != 0 {
		t.Fatalf("%v allocations", allocations)
	}
}

// FuzzDecode wants no panic, and pglogrepl's values for every insert that we accept.
func FuzzDecode(f *testing.F) {
	for _, seed := range [][]byte{row, relation(1), message(1, "c"), commit(1, 2), []byte("Y\x00\x00\x00\x01\x00text\x00"), []byte("U\x00\x00\x00\x07")} {
		f.Add(seed, row)
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		d := inTransaction(t)
		for _, data := range [][]byte{first, second} {
			kind, err := d.Decode(data)
			if err != nil {
				return
			}
			if kind != Event || data[0] != 'I' || len(d.Envelope().Values) == 0 {
				continue
			}
			parsed, err := pglogrepl.Parse(data)
			if err != nil {
				t.Fatal(err)
			}
			for i, column := range parsed.(*pglogrepl.InsertMessage).Tuple.Columns {
				if value := d.Envelope().Values[i]; !bytes.Equal(value, column.Data) || (value == nil) != (column.DataType == 'n') {
					t.Fatalf("value %d is %q, want %q", i, value, column.Data)
				}
			}
		}
	})
}
