package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/walpost/walpost/internal/config"
	"github.com/walpost/walpost/internal/debezium/connector"
)

// setting is a flag that is also a WALPOST_ variable and a key of the file.
type setting struct {
	name, usage string
	apply       func(c *config.Config, value string)
	// list lets the flag repeat; its values are joined by commas.
	list bool
}

var (
	postgresSetting = setting{name: "postgres", usage: "the database, as a libpq `URL`; PG* variables fill in the rest",
		apply: func(c *config.Config, v string) { c.Postgres.URL = v }}
	kafkaSetting = setting{name: "kafka", usage: "brokers to start from, as `HOST:PORT[,...]`", list: true,
		apply: func(c *config.Config, v string) { c.Kafka.Brokers = config.SplitList(v) }}
	tableSetting = setting{name: "table", usage: "the outbox tables, as `SCHEMA.NAME[,...]` (default " + config.DefaultTable + ")", list: true,
		apply: (*config.Config).SetTables}
	slotSetting = setting{name: "slot", usage: "the replication slot's `NAME` (default walpost)",
		apply: func(c *config.Config, v string) { c.Postgres.Slot = v }}
	listenSetting = setting{name: "listen", usage: "the `ADDR` of /metrics, /healthz and /readyz (default 127.0.0.1:9877)",
		apply: func(c *config.Config, v string) { c.Listen = v }}
	backfillSetting = setting{name: "backfill", usage: "at the first start, send `all|none` of the rows already in the table (default: the unmarked ones)",
		apply: func(c *config.Config, v string) { _ = c.Backfill.Mode.UnmarshalText([]byte(v)) }}
	configSetting = setting{name: "config", usage: "a YAML `FILE`; flags beat WALPOST_* variables, which beat the file"}
)

func addSettings(cmd *cobra.Command, settings ...setting) {
	for _, s := range settings {
		cmd.Flags().StringArray(s.name, nil, s.usage)
	}
}

// value returns the flag's value, else the variable's, else "".
func (s setting) value(cmd *cobra.Command) string {
	values, _ := cmd.Flags().GetStringArray(s.name)
	switch {
	case len(values) == 0:
		return strings.TrimSpace(os.Getenv("WALPOST_" + strings.ToUpper(s.name)))
	case s.list:
		return strings.Join(values, ",")
	}
	return values[len(values)-1]
}

// loadConfig lays the file, a Debezium connector, variables and flags over the defaults, in that order.
// The caller validates the result.
func loadConfig(cmd *cobra.Command, settings []setting) (*config.Config, *connector.Connector, error) {
	conf := config.Default()
	if path := configSetting.value(cmd); path != "" {
		if err := conf.Load(path); err != nil {
			return nil, nil, err
		}
	}
	c, err := loadConnector(connectorSource(cmd), &conf)
	if err != nil {
		return nil, nil, err
	}
	for _, s := range settings {
		if value := s.value(cmd); value != "" {
			s.apply(&conf, value)
		}
	}
	return &conf, c, nil
}
