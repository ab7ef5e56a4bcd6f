package source

import (
	"testing"

	"github.com/walpost/walpost/internal/postgres"
)

func TestIsStatusColumn(t *testing.T) {
	for column, expected := range map[postgres.PartitionKeyColumn]bool{
		{Name: "status"}:                true,
		{Name: "published_at"}:          true,
		{Name: "DeliveryState"}:         true,
		{Name: "SENT"}:                  true,
		{Name: "open", IsBoolean: true}: true,
		{Name: "created_at"}:            false,
		{Name: "tenant_id"}:             false,
		{Name: "statement_date"}:        false,
		{Name: "state", Comment: "Of the address. walpost:immutable"}: false,
	} {
		if actual := isStatusColumn(column); actual != expected {
			t.Errorf("isStatusColumn(%+v) = %t, expected %t", column, actual, expected)
		}
	}
}
