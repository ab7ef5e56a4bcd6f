package sink

import (
	"strings"

	"github.com/IBM/sarama"
)

// topicIndex maps normalized names to existing topics. Kafka creates no topic whose name differs
// from an existing one only by '.' and '_', and Metadata reports such a topic as merely unknown.
type topicIndex map[string]string

func normalizeTopicName(name string) string { return strings.ReplaceAll(name, ".", "_") }

// listTopics indexes the topics that the principal may describe.
func (c *conn) listTopics() (topicIndex, error) {
	response, err := c.GetMetadata(sarama.NewMetadataRequest(protocol, nil)) // of all topics, which creates none
	if err != nil {
		return nil, err
	}
	index := make(topicIndex, len(response.Topics))
	for _, topic := range response.Topics {
		index[normalizeTopicName(topic.Name)] = topic.Name
	}
	return index, nil
}

// findCollision returns the existing topic that prevents the creation of name, or "".
func (index topicIndex) findCollision(name string) string {
	if existing := index[normalizeTopicName(name)]; existing != name {
		return existing
	}
	return ""
}
