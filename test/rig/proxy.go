package rig

import (
	"context"
	"io"
	"net"
	"sync"
)

// Proxy is a TCP link that a test can break.
//
// A blackhole holds bytes and closes back instead of discarding them, as TCP's
// retransmission does: a connection that outlives the fault is intact.
type Proxy struct {
	t    T
	addr string
	// requests and replies wrap what is read from the client and the server.
	requests, replies func(io.Reader) io.Reader
	workers           sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond // of any connection's hold
	target   string
	listener net.Listener // nil while cut
	newHold  direction
	conns    map[*proxyConn]struct{}
}

type direction uint8

const (
	toServer direction = 1 << iota
	toClient
)

type proxyConn struct {
	client, server net.Conn
	hold           direction // guarded by Proxy.mu
}

// StartProxy forwards a new loopback address to target.
func StartProxy(t T, target string) *Proxy {
	t.Helper()
	unchanged := func(r io.Reader) io.Reader { return r }
	return startProxy(t, target, unchanged, unchanged)
}

func startProxy(t T, target string, requests, replies func(io.Reader) io.Reader) *Proxy {
	t.Helper()
	p := &Proxy{t: t, addr: FreeAddr(t), target: target, requests: requests, replies: replies, conns: map[*proxyConn]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.Restore()
	t.Cleanup(func() {
		p.Cut()
		p.workers.Wait()
	})
	return p
}

// Addr is the address that clients connect to.
func (p *Proxy) Addr() string { return p.addr }

// Retarget sends new connections elsewhere, as a changed DNS record does.
func (p *Proxy) Retarget(target string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.target = target
}

// Cut closes every connection and refuses new ones.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	for c := range p.conns {
		c.close()
	}
	p.holdExisting(0)
}

// Blackhole keeps old and new connections open and forwards nothing.
func (p *Proxy) Blackhole() { p.hold(toServer|toClient, toServer|toClient) }

// BlackholeExisting leaves the present connections half-open; new ones work.
func (p *Proxy) BlackholeExisting() { p.hold(toServer|toClient, 0) }

// BlackholeReplies lets requests through but no answers. Followed by Cut, it
// loses the acknowledgement of something that the server has done.
func (p *Proxy) BlackholeReplies() { p.hold(toClient, toClient) }

// Restore ends any fault.
func (p *Proxy) Restore() {
	p.t.Helper()
	p.hold(0, 0)
	// A child between fork and exec can keep the closed listener alive for a moment.
	retry(p.t, "listen on "+p.addr, func(context.Context) error { return p.listen() })
}

func (p *Proxy) hold(existing, future direction) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.newHold = future
	p.holdExisting(existing)
}

func (p *Proxy) holdExisting(hold direction) {
	for c := range p.conns {
		c.hold = hold
	}
	p.changed.Broadcast()
}

func (p *Proxy) listen() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp4", p.addr)
	if err != nil {
		return err
	}
	p.listener = listener
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.serve(listener, client) })
		}
	})
	return nil
}

func (p *Proxy) serve(listener net.Listener, client net.Conn) {
	p.mu.Lock()
	target := p.target
	p.mu.Unlock()
	server, err := net.DialTimeout("tcp4", target, Patience)
	if err != nil {
		_ = client.Close()
		return
	}
	c := &proxyConn{client: client, server: server}
	defer c.close()

	p.mu.Lock()
	if p.listener != listener { // cut while dialling
		p.mu.Unlock()
		return
	}
	c.hold = p.newHold
	p.conns[c] = struct{}{}
	p.mu.Unlock()

	var pumps sync.WaitGroup
	pumps.Go(func() { p.pump(c, toServer, server, p.requests(client)) })
	pumps.Go(func() { p.pump(c, toClient, client, p.replies(server)) })
	pumps.Wait()

	p.mu.Lock()
	delete(p.conns, c)
	p.mu.Unlock()
}

func (p *Proxy) pump(c *proxyConn, dir direction, dst net.Conn, src io.Reader) {
	buf := make([]byte, 64<<10)
	for {
		n, readErr := src.Read(buf)
		p.mu.Lock()
		for c.hold&dir != 0 {
			p.changed.Wait()
		}
		p.mu.Unlock()
		if _, err := dst.Write(buf[:n]); err != nil {
			// dst is gone, but its last words may be unread. The other pump
			// delivers them and then closes both ends.
			return
		}
		if readErr != nil {
			c.close()
			return
		}
	}
}

func (c *proxyConn) close() {
	_ = c.client.Close()
	_ = c.server.Close()
}
