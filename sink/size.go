package sink

import (
	"context"
	"fmt"
	"strconv"

	"github.com/IBM/sarama"
)

const (
	// maxRequestBytes bounds the batches of one request, unless it holds a single larger record.
	// With its header and any expansion by compression, the request stays under 1,000,000 bytes,
	// which is below Kafka's default max.message.bytes and the request limit of hosted services.
	maxRequestBytes = 960 << 10
	// batchOverhead is an upper bound on the bytes that a batch adds to a request, besides its records and its topic's name.
	batchOverhead = 80
	// requestOverhead is an upper bound on a request's header, for a client id and a transactional id of usual length.
	requestOverhead = 1024
)

// The settings that limit the size of a record.
const (
	recordLimitSetting  = "kafka.max_record_size"
	batchLimitSetting   = "max.message.bytes"
	segmentLimitSetting = "segment.bytes"
	requestLimitSetting = "socket.request.max.bytes"
)

// sizeError is the reason of a TooLarge refusal.
type sizeError struct {
	// bytes is a value of setting that admits the record.
	bytes   int
	setting string
	// limit is the value of setting, or 0 if it could not be read.
	limit int
}

func (e *sizeError) Error() string {
	if e.limit == 0 {
		return fmt.Sprintf("its %d bytes exceed %s, whose value walpost cannot read without DescribeConfigs on the topic", e.bytes, e.setting)
	}
	return fmt.Sprintf("its %d bytes exceed %s=%d", e.bytes, e.setting, e.limit)
}

// requestSize is an upper bound on an uncompressed request that holds only this record.
func (e *entry) requestSize() int { return e.wireSize() + batchOverhead + requestOverhead }

// dataSize is the size of the key, the value and the headers, which is less than any uncompressed encoding.
func (e *entry) dataSize() int {
	key, value, _, headers := e.open()
	size := len(key) + len(value)
	for len(headers) > 0 {
		var field []byte
		field, headers = CutField(headers)
		size += len(field)
	}
	return size
}

// minSendBytes is the size of the smallest batch that the partition can send next.
func (part *partition) minSendBytes() int {
	switch {
	case part.batch != nil:
		return part.batch.bytes
	case len(part.entries) > 0:
		return part.entries[0].wireSize()
	}
	return 0
}

// topicLimitSetting returns the topic setting that code reports as exceeded, or "".
func topicLimitSetting(code sarama.KError) string {
	switch code {
	case sarama.ErrMessageSizeTooLarge:
		return batchLimitSetting
	case sarama.ErrMessageSetSizeTooLarge:
		return segmentLimitSetting
	}
	return ""
}

// readExceededLimit returns the value of the topic setting that the flight's only record
// exceeded. It returns 0 for any other outcome, and if the value cannot be read.
func (s *sender) readExceededLimit(ctx context.Context, addr string, f flight, block *sarama.ProduceResponseBlock) int {
	if block == nil || s.conn == nil || topicLimitSetting(block.Err) == "" || len(f.batch.entries) > 1 {
		return 0
	}
	c := s.conn
	// A throttled connection would make the sender wait, perhaps until its transaction times out.
	if s.throttle.isActive() {
		var err error
		if c, err = dial(ctx, s.p.opts.Kafka, addr, min(s.p.opts.Kafka.Timeout, lookupTimeout)); err != nil {
			return 0
		}
		defer c.close()
	}
	limit, _ := c.readIntSetting(sarama.TopicResource, f.part.topic.name, topicLimitSetting(block.Err))
	return limit
}

// handleClosedOnRecord handles a connection that closed on a request with one record above
// maxRequestBytes, which is how Kafka rejects a request above socket.request.max.bytes.
// It returns false, and changes nothing, if the broker does not answer a small request either.
func (s *sender) handleClosedOnRecord(ctx context.Context, r request) bool {
	p, f := s.p, r.flights[0]
	c, err := dial(ctx, p.opts.Kafka, r.addr, min(p.opts.Kafka.Timeout, lookupTimeout))
	if err != nil {
		return false
	}
	defer c.close()
	limit, err := c.readIntSetting(sarama.BrokerResource, strconv.Itoa(int(s.brokerID)), requestLimitSetting)
	if err != nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	part, record := f.part, &f.batch.entries[0]
	part.busy = false
	defer p.schedule(part)
	switch {
	case part.batch != f.batch: // withdrawn or rerouted while in flight
	case limit > 0 && p.codec == sarama.CompressionNone && record.dataSize() > limit:
		p.thaw(part, f.batch.sends > 1)
		p.refuse(&part.queue, TooLarge, &sizeError{bytes: record.requestSize(), setting: requestLimitSetting, limit: limit})
	default:
		// The broker may have stored the record, so it keeps its sequence number and is resent.
		p.postpone(part, closedOnRecordFault(r.addr, part.topic.name, record))
	}
	return true
}

// readIntSetting returns a setting of a topic or of the connected broker, or 0 if the broker
// does not disclose it. The error is a transport error.
func (c *conn) readIntSetting(resource sarama.ConfigResourceType, name, setting string) (int, error) {
	response, err := c.DescribeConfigs(&sarama.DescribeConfigsRequest{Version: 2, Resources: []*sarama.ConfigResource{
		{Type: resource, Name: name, ConfigNames: []string{setting}},
	}})
	if err != nil || len(response.Resources) == 0 {
		return 0, err
	}
	for _, entry := range response.Resources[0].Configs {
		if entry.Name == setting {
			value, _ := strconv.Atoi(entry.Value)
			return value, nil
		}
	}
	return 0, nil
}
