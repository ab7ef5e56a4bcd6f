package main

import (
	_ "embed"
	"fmt"
)

// The schemas of the shape order.
var (
	//go:embed order.schema.json
	orderJSONSchema string
	//go:embed order.avsc
	orderAvroSchema string
)

func validation(h *heat) string {
	return fmt.Sprintf("contracts: {schemas: [{type: %s, file: %q}]}", eventType, tempFile(h.t, "order.json", orderJSONSchema))
}

func avroEncoding(h *heat) string {
	return fmt.Sprintf("contracts: {schemas: [{type: %s, subject: order, file: %q}], registry: {url: %q, register: true}}",
		eventType, tempFile(h.t, "order.avsc", orderAvroSchema), h.registry().URL())
}
