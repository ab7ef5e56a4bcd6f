package connector

import (
	"maps"
	"slices"
	"strings"
)

// producer is the prefix under which every setting of the Kafka client is gathered.
const producer = "producer.override."

var converterKeys = []string{"key.converter", "value.converter", "header.converter"}

// merge returns the keys that a worker would run the connector with, after the overrides.
func (r *reader) merge(connector, worker map[string]string, set []string) map[string]string {
	overrides := map[string]string{}
	for _, pair := range set {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			r.fail("--set", "takes KEY=VALUE")
			continue
		}
		key = strings.TrimSpace(key)
		if client, ok := clientKey(key); ok {
			key = client
		}
		overrides[key] = value
	}

	keys := map[string]string{}
	// Connect's producers take only the brokers from the worker's top level, but a
	// worker that is secured there and not under producer. could not have produced.
	for _, own := range []bool{false, true} {
		for key, value := range worker {
			if client, ok := clientKey(key); ok && strings.HasPrefix(key, "producer.") == own {
				keys[client] = value
			}
		}
	}
	for _, key := range []string{"exactly.once.source.support", "topic.creation.enable"} {
		if value, ok := worker[key]; ok {
			keys[key] = value
		}
	}
	maps.Copy(keys, connector)
	for _, name := range converterKeys {
		r.inheritConverter(keys, worker, name, overrides[name] != "")
	}
	for key, value := range overrides {
		if keys[key] = value; value == "" && key != hostCheck {
			delete(keys, key)
		}
	}
	return keys
}

// clientKey returns the connector's name for a worker's setting of the Kafka client.
func clientKey(key string) (string, bool) {
	if rest, ok := strings.CutPrefix(key, "producer."); ok {
		return producer + strings.TrimPrefix(rest, "override."), true
	}
	return producer + key, key == "bootstrap.servers" || key == "security.protocol" ||
		strings.HasPrefix(key, "sasl.") || strings.HasPrefix(key, "ssl.")
}

// inheritConverter applies Connect's rule: a converter's options count only beside
// the key that names its class.
func (r *reader) inheritConverter(keys, worker map[string]string, name string, overridden bool) {
	if keys[name] != "" {
		return
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		switch {
		case !strings.HasPrefix(key, name+"."):
		case overridden:
			r.warn(key, "now counts, but Connect ignores it unless the connector also sets %s; check the worker's value", name)
		default:
			r.warn(key, "has no effect, in Connect either, because the connector does not set %s", name)
			delete(keys, key)
		}
	}
	for key, value := range worker {
		if !overridden && (key == name || strings.HasPrefix(key, name+".")) {
			keys[key] = value
		}
	}
}
