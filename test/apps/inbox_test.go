package apps

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/walpost/walpost/inbox"
	"github.com/walpost/walpost/test/rig"
)

var payments = inbox.Inbox{Consumer: "pay'ments", Table: `In"box`}

// ledger is a consumer's database, in which each effect adds a row.
type ledger struct {
	*rig.Postgres
	driver
	t *testing.T
}

func (l ledger) wantEffects(want string) {
	l.t.Helper()
	equal(l.t, "effects", strings.Join(rig.Values[string](l.Postgres, `SELECT name FROM effects ORDER BY 1`), " "), want)
}

// want applies an event whose effect stores name, and expects it to be new or a repeat.
func (l ledger) want(in inbox.Inbox, id, name string, isNew bool) {
	l.t.Helper()
	applied, err := l.apply(in, id, storing(name, nil))
	must(l.t, err)
	equal(l.t, name+" was applied", applied, isNew)
}

func storing(name string, outcome error) func(execFunc) error {
	return func(exec execFunc) error {
		if err := exec(`INSERT INTO effects VALUES ('` + name + `')`); err != nil {
			return err
		}
		return outcome
	}
}

func TestInbox(t *testing.T) {
	t.Parallel()
	pg := rig.StartPostgres(t, rig.PostgresOptions{})
	pg.Exec(`CREATE TABLE effects (name text);` + payments.DDL() + payments.DDL())
	eachDriver(t, appURL(pg, "postgres"), func(t *testing.T, d driver) {
		for name, scenario := range map[string]func(ledger){
			"applies once for each consumer":    appliesOnce,
			"forgets an event that failed":      forgetsFailures,
			"makes a second replica wait":       makesAReplicaWait,
			"prunes only its own old events":    prunesOldEvents,
			"refuses what would lose or repeat": refusesMistakes,
		} {
			t.Run(name, func(t *testing.T) {
				pg.Exec(`DELETE FROM effects; DELETE FROM "In""box"`)
				scenario(ledger{pg, d, t})
			})
		}
	})
}

func appliesOnce(l ledger) {
	shipping := inbox.Inbox{Consumer: "shipping", Table: payments.Table}
	l.want(payments, "e'1", "a", true)
	l.want(payments, "e'1", "repeat", false)
	l.want(payments, "e2", "b", true)
	l.want(shipping, "e'1", "c", true)
	l.wantEffects("a b c")
}

func forgetsFailures(l ledger) {
	applied, err := l.apply(payments, "e1", storing("failed", errGaveUp))
	equal(l.t, "a failed effect", fmt.Sprint(applied, err), fmt.Sprint(false, errGaveUp))

	applied, err = l.apply(payments, "e1", func(exec execFunc) error {
		_ = exec(`SELECT 1 / 0`)
		return nil
	})
	equal(l.t, "an effect that hid its error counts as failed", !applied && err != nil, true)

	func() {
		defer func() { equal(l.t, "the panic came through", recover() != nil, true) }()
		_, _ = l.apply(payments, "e1", func(execFunc) error { panic("a bug") })
	}()
	l.want(payments, "e1", "retried", true)
	l.wantEffects("retried")
}

func makesAReplicaWait(l ledger) {
	for id, outcome := range map[string]error{"commits": nil, "fails": errGaveUp} {
		var replica sync.WaitGroup
		var replicaErr error
		_, err := l.apply(payments, id, func(exec execFunc) error {
			replica.Go(func() { _, replicaErr = l.apply(payments, id, storing(id+":second", nil)) })
			waitBlocked(l.t, l.Postgres, "INSERT INTO")
			return storing(id+":first", outcome)(exec)
		})
		replica.Wait()
		equal(l.t, "the first replica's error", err, outcome)
		must(l.t, replicaErr)
	}
	l.wantEffects("commits:first fails:second")
}

func prunesOldEvents(l ledger) {
	l.Exec(`INSERT INTO "In""box" SELECT $1, i, now() - interval '61 minutes' FROM generate_series(1, 2001) i
		UNION ALL VALUES ($1, 0, now() - interval '59 minutes'), ('shipping', 1, now() - interval '1 year')`, payments.Consumer)
	pruned, err := l.prune(payments, time.Hour)
	must(l.t, err)
	equal(l.t, "pruned", pruned, 2001)
	equal(l.t, "left", rig.Value[int](l.Postgres, `SELECT count(*) FROM "In""box"`), 2)
	l.want(payments, "0", "remembered", false)
	l.want(payments, "1", "forgotten", true)
}

func refusesMistakes(l ledger) {
	nameless, absent := inbox.Inbox{Table: payments.Table}, inbox.Inbox{Consumer: "payments"}
	for _, mistake := range []struct {
		err  error
		says string
	}{
		{errorOf(l.apply(payments, "", storing("a", nil))), "id is empty"},
		{errorOf(l.apply(nameless, "e1", storing("b", nil))), "no Consumer"},
		{errorOf(l.apply(absent, "e1", storing("c", nil))), "does not exist"},
		{errorOf(l.prune(nameless, time.Hour)), "no Consumer"},
		{errorOf(l.prune(payments, 0)), "forget every event"},
	} {
		if !strings.Contains(fmt.Sprint(mistake.err), mistake.says) {
			l.t.Errorf("got %v, want an error with %q", mistake.err, mistake.says)
		}
	}
	l.wantEffects("")
}
