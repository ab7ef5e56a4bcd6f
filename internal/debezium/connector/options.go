package connector

import (
	"fmt"
	"slices"
	"strings"

	"github.com/walpost/walpost/internal/debezium"
	"github.com/walpost/walpost/internal/debezium/connect"
)

func (r *reader) options() debezium.Options {
	if class := r.text("connector.class", ""); !isClass(class, postgresConnector) && class != "Postgres" {
		r.fail("connector.class", "must be %s", postgresConnector)
	}
	prefix := r.text("topic.prefix", r.text("database.server.name", ""))
	if prefix == "" {
		r.fail("topic.prefix", "is missing")
	}
	o := debezium.Options{
		TopicPrefix:    prefix,
		HeartbeatTopic: r.text("topic.heartbeat.name", r.text("topic.heartbeat.prefix", "__debezium-heartbeat")+"."+prefix),
		Key:            r.requiredConverter("key.converter"),
		Value:          r.requiredConverter("value.converter"),
		Header:         r.converter("header.converter"),
		Types: debezium.TypeModes{
			Binary: r.word("binary.handling.mode"), Decimal: r.word("decimal.handling.mode"), Time: r.word("time.precision.mode"),
		},
	}
	// Connect configures a header converter by a method that never sets up a delegate.
	o.Header.Delegate = nil
	version := r.version()
	o.ContextHeaders = r.word("extended.headers.enabled") == "true" && slices.Compare(version, []int{3, 2}) >= 0
	o.RunIDHeader = slices.Compare(version, []int{3, 4}) >= 0
	r.transforms(&o)
	return o
}

// version returns the major and minor version of the Debezium to imitate. The default
// is fixed, so that a new walpost release does not change the records of an existing config.
func (r *reader) version() []int {
	version := make([]int, 2)
	if _, err := fmt.Sscanf(r.text(versionKey, "3.7"), "%d.%d", &version[0], &version[1]); err != nil {
		r.fail(versionKey, "must be a version of Debezium, such as 2.7")
	}
	return version
}

// mergesRecursively returns connect.Expansion.MergeRecursively.
func (r *reader) mergesRecursively() bool { return slices.Compare(r.version(), []int{3, 8}) >= 0 }

// isClass also takes the short names that Connect does.
func isClass(given, class string) bool {
	return given == class || given == class[strings.LastIndex(class, ".")+1:]
}

func (r *reader) requiredConverter(key string) connect.Converter {
	if r.text(key, "") == "" {
		r.fail(key, "neither the connector nor a worker file names it, and it decides a record's bytes. "+
			"Give the worker's file with --worker, or --set %s=CLASS "+
			"(Debezium's image uses org.apache.kafka.connect.json.JsonConverter)", key)
		return connect.Converter{}
	}
	return r.converter(key)
}

func (r *reader) converter(key string) connect.Converter {
	var c connect.Converter
	switch class := r.text(key, "SimpleHeaderConverter"); {
	case key == "header.converter" && isClass(class, "org.apache.kafka.connect.storage.SimpleHeaderConverter"):
	case isClass(class, "org.apache.kafka.connect.storage.StringConverter"):
		c.Format = connect.ToString
		r.choice(key+".converter.encoding", "utf-8", "utf8")
	case isClass(class, "org.apache.kafka.connect.json.JsonConverter"):
		c.Format = connect.JSON
		c.Schemas = r.flag(key+".schemas.enable", true)
		c.NumericDecimals = r.choice(key+".decimal.format", "base64", "numeric") == "numeric"
		c.KeepNulls = !r.flag(key+".replace.null.with.default", true)
	case isClass(class, "org.apache.kafka.connect.converters.ByteArrayConverter"):
		c.Format = connect.Binary
	case isClass(class, "io.debezium.converters.BinaryDataConverter"), isClass(class, "io.debezium.converters.ByteBufferConverter"):
		c.Format, c.Delegate = connect.Binary, r.delegate(key)
	case class == "io.debezium.converters.ByteArrayConverter":
		c.Format, c.Delegate = connect.DelegateOnly, r.delegate(key)
	default:
		r.fail(key, "%s is refused; walpost has StringConverter, JsonConverter, ByteArrayConverter and BinaryDataConverter", class)
	}
	// schemas.enable is pasted beside every converter, and only JsonConverter reads it.
	r.accept(key+".", "schemas.enable", "schemas.cache.size", "schema.content", "converter.type")
	return c
}

func (r *reader) delegate(key string) *connect.Converter {
	if key += ".delegate.converter.type"; r.text(key, "") == "" {
		return nil
	}
	return new(r.converter(key))
}
