package sink

import "github.com/IBM/sarama"

// partitioner picks the partition that a Java producer would. It serves one goroutine,
// and must not be copied after its first use.
type partitioner struct {
	murmur2 sarama.Partitioner
	message sarama.ProducerMessage
	key     sarama.ByteEncoder
}

// pick returns the partition of a record, which a topic with count of them may lack.
func (p *partitioner) pick(named int32, key []byte, count int32) int32 {
	if named != ByKey || key == nil || count == 0 {
		return max(named, 0)
	}
	if p.murmur2 == nil {
		// Boxed once: a fresh Encoder for each record would be an allocation.
		p.murmur2, p.message.Key = sarama.NewMurmur2Partitioner(""), &p.key
	}
	p.key = key
	index, _ := p.murmur2.Partition(&p.message, count) // bytes always encode
	p.key = nil
	return index
}
