package sink

import (
	"fmt"
	"time"
)

// ByKey as a Record's partition picks the one that a Java producer would, and
// partition 0 when there is no key, so that keyless records keep their order.
const ByKey int32 = -1

// Record is what to produce. A nil key, value or header value is null on the
// wire; an empty one is empty. The producer copies it, so callers may reuse it.
type Record struct {
	Topic     string
	Partition int32
	Key       []byte
	Value     []byte
	Headers   []Header
	// Timestamp is the time of sending when zero. It must not precede 1970.
	Timestamp time.Time
}

// Header is one header of a Record.
type Header struct {
	Key   []byte
	Value []byte
}

// CheckTopic reports why Kafka would refuse name as a topic, if it would.
func CheckTopic(name string) error {
	const longest = 249
	if len(name) > longest {
		return fmt.Errorf("topic %q... is longer than %d bytes", name[:40], longest)
	}
	legal := name != "" && name != "." && name != ".."
	for _, c := range []byte(name) {
		legal = legal && (c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' ||
			c == '.' || c == '_' || c == '-')
	}
	if !legal {
		return fmt.Errorf("topic %q is illegal: Kafka allows letters, digits, '.', '_' and '-'", name)
	}
	return nil
}
