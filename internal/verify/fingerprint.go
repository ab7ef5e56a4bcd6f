package verify

import (
	"hash/maphash"

	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/internal/replay"
	"github.com/walpost/walpost/sink"
)

// fingerprint is a record in hashes, which mean something only within this process.
type fingerprint struct {
	// event is its topic and id header, and lane its topic and key.
	event [2]uint64
	lane  uint64
	// content is its key, its value and the headers that every send repeats.
	content uint64
	// stamp is its occurred_at header, or 0 where any is right.
	stamp uint64
}

var seed, otherSeed = maphash.MakeSeed(), maphash.MakeSeed()

func hashPair(seed maphash.Seed, name string, value []byte) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	// The length keeps the two apart, and its sign null from empty.
	length := len(name) + 1
	if value == nil {
		length = -length
	}
	maphash.WriteComparable(&h, length)
	h.WriteString(name)
	h.Write(value)
	return h.Sum64()
}

// fingerprintOf reports false for a record without an id header. An occurred_at equal
// to unknown stands for a commit time, which the table does not keep.
func fingerprintOf(r *sink.Record, unknown string) (f fingerprint, identified bool) {
	f.lane = hashPair(seed, r.Topic, r.Key)
	f.content = hashPair(otherSeed, "key", r.Key) + hashPair(otherSeed, "value", r.Value)
	for _, h := range r.Headers {
		switch string(h.Key) {
		// ce_time repeats occurred_at.
		case "position", "ce_time", replay.Header, debezium.RunIDHeader:
			continue
		case "occurred_at":
			if unknown == "" || string(h.Value) != unknown {
				f.stamp = maphash.Bytes(seed, h.Value)
			}
			continue
		case "id":
			if !identified {
				f.event, identified = [2]uint64{hashPair(seed, r.Topic, h.Value), hashPair(otherSeed, r.Topic, h.Value)}, true
			}
		}
		// A sum, because the order of headers carries no meaning.
		f.content += hashPair(seed, string(h.Key), h.Value)
	}
	return f, identified
}
