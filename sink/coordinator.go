package sink

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"

	"github.com/walpost/walpost/internal/retry"
)

// coordinator speaks to the broker that keeps the transactional id's state. It waits out
// every fault but the loss of the transaction, or of the answer to a commit.
type coordinator struct {
	p        *Producer
	conn     *conn
	identity identity
	turn     int
}

// resume fences earlier producers, which settles their last transaction, and only then reads the checkpoint.
func (c *coordinator) resume(ctx context.Context) error {
	p := c.p
	err := c.call(ctx, func() (sarama.KError, error) {
		// A deposed leader must not fence its successor.
		if err := p.permit(); err != nil {
			return 0, transactionFault(err)
		}
		response, err := c.conn.InitProducerID(&sarama.InitProducerIDRequest{
			Version: 4, TransactionalID: &p.txn.ID, TransactionTimeout: transactionTimeout(p.opts.Kafka), ProducerID: -1, ProducerEpoch: -1,
		})
		if err != nil {
			return 0, err
		}
		c.identity = identity{valid: true, id: response.ProducerID, epoch: response.ProducerEpoch}
		return response.Err, nil
	})
	if err != nil {
		return err
	}
	var last []byte
	if err := p.persist(ctx, func() (err error) { last, err = p.readCheckpoint(ctx); return err }); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.identity, p.txn.last = c.identity, last
	close(p.txn.resumed)
	return nil
}

// addPartitions begins a transaction on the partitions that have records up to the
// cut. It looks at them again for each try, as a denied topic may have been parked.
func (c *coordinator) addPartitions(ctx context.Context, upTo cut) (members []*partition, err error) {
	err = c.call(ctx, func() (sarama.KError, error) {
		request := &sarama.AddPartitionsToTxnRequest{
			Version: 3, TransactionalID: c.p.txn.ID, ProducerID: c.identity.id, ProducerEpoch: c.identity.epoch, TopicPartitions: map[string][]int32{},
		}
		members = c.p.members(upTo)
		for _, part := range members {
			request.TopicPartitions[part.topic.name] = append(request.TopicPartitions[part.topic.name], part.index)
		}
		response, err := c.conn.AddPartitionsToTxn(request)
		if err != nil {
			return 0, err
		}
		for name, results := range response.Errors {
			for _, result := range results {
				switch result.Err {
				case sarama.ErrNoError, sarama.ErrOperationNotAttempted:
				case sarama.ErrTopicAuthorizationFailed, sarama.ErrUnknownTopicOrPartition:
					c.p.refresh(name)
					return 0, c.p.produceFault(name, result.Err)
				default:
					return result.Err, nil
				}
			}
		}
		return sarama.ErrNoError, nil
	})
	return members, err
}

func (c *coordinator) commit(ctx context.Context) error {
	return c.call(ctx, func() (sarama.KError, error) {
		response, err := c.conn.EndTxn(&sarama.EndTxnRequest{
			Version: 3, TransactionalID: c.p.txn.ID, ProducerID: c.identity.id, ProducerEpoch: c.identity.epoch, TransactionResult: true,
		})
		// Unanswered, it may yet arrive and commit half of a later transaction. Only a new epoch fences it.
		if err != nil {
			return 0, transactionFault(err)
		}
		return response.Err, nil
	})
}

// call repeats request, on a connection to the coordinator, until it succeeds.
func (c *coordinator) call(ctx context.Context, request func() (sarama.KError, error)) error {
	return c.p.persist(ctx, func() error {
		if err := c.connect(ctx); err != nil {
			return err
		}
		code, err := request()
		// The last transaction's markers take a few milliseconds, after every commit.
		for began := time.Now(); err == nil && errors.Is(code, sarama.ErrConcurrentTransactions) && time.Since(began) < time.Second; {
			time.Sleep(time.Millisecond + time.Since(began)/4)
			code, err = request()
		}
		switch {
		case err == nil && errors.Is(code, sarama.ErrNoError):
			return nil
		case err == nil && endsTransaction(code):
			return transactionFault(code)
		case err == nil:
			err = coordinatorFault(c.p.txn.ID, code)
		default:
			err = brokerFault(c.conn.Addr(), c.p.opts.Kafka, err)
		}
		c.conn.close()
		c.conn = nil
		return err
	})
}

func endsTransaction(code sarama.KError) bool {
	switch code {
	case sarama.ErrProducerFenced, sarama.ErrInvalidProducerEpoch, sarama.ErrInvalidTxnState,
		sarama.ErrInvalidProducerIDMapping, sarama.ErrTransactionAbortable:
		return true
	}
	return false
}

func (c *coordinator) connect(ctx context.Context) error {
	if c.conn != nil {
		return nil
	}
	p, kafka := c.p, c.p.opts.Kafka
	addrs := p.brokerAddrs()
	c.turn++
	asked, err := dial(ctx, kafka, addrs[c.turn%len(addrs)], min(kafka.Timeout, lookupTimeout))
	if err != nil {
		return err
	}
	defer asked.close()
	response, err := asked.FindCoordinator(&sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: p.txn.ID, CoordinatorType: sarama.CoordinatorTransaction})
	if err != nil {
		return brokerFault(asked.Addr(), kafka, err)
	}
	if !errors.Is(response.Err, sarama.ErrNoError) {
		return coordinatorFault(p.txn.ID, response.Err)
	}
	c.conn, err = dial(ctx, kafka, response.Coordinator.Addr(), kafka.Timeout)
	return err
}

// persist repeats step, and reports its failures through Problems, until it
// succeeds or the transaction is lost.
func (p *Producer) persist(ctx context.Context, step func() error) error {
	for pause := retry.Backoff(longestBackoff); ; {
		err := step()
		p.mu.Lock()
		if err == nil {
			p.txn.trouble = trouble{}
		} else {
			p.txn.trouble.set(err)
		}
		failure := p.txn.failure
		p.mu.Unlock()
		if err == nil || errors.Is(err, ErrTransaction) {
			return err
		}
		if failure != nil {
			return failure
		}
		if err := retry.Sleep(ctx, pause.NextBackOff()); err != nil {
			return err
		}
	}
}
