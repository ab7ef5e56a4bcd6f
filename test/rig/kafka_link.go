package rig

// Link is one test's private route to a shared Kafka. Each broker advertises
// the link's proxy on a listener of its own, so a client that starts from Addr
// never learns another way in, and breaking the link is an outage for it alone.
type Link struct {
	// Proxies is indexed by broker id, for faults that hit one broker.
	Proxies []*Proxy

	addr string
}

func (k *Kafka) newLink(t T, name string) *Link {
	t.Helper()
	link := &Link{}
	for _, b := range k.Brokers {
		addr := FreeAddr(t)
		proxy := StartProxy(t, addr)
		b.listeners[name] = listener{protocol: "PLAINTEXT", addr: addr, advertised: proxy.Addr()}
		link.Proxies = append(link.Proxies, proxy)
	}
	link.addr = k.addrOf(name)
	return link
}

// Link lends a working link until the test ends, waiting for one if need be.
func (k *Kafka) Link(t T) *Link {
	t.Helper()
	if k.opts.Links == 0 {
		t.Fatalf("this Kafka has no links: set KafkaOptions.Links")
	}
	link := <-k.idleLinks
	link.Restore()
	t.Cleanup(func() {
		link.Cut()
		k.idleLinks <- link
	})
	return link
}

// Addr lists the brokers as seen through the link, joined by commas.
func (l *Link) Addr() string { return l.addr }

// Cut closes every connection and refuses new ones.
func (l *Link) Cut() { l.each((*Proxy).Cut) }

// Blackhole keeps old and new connections open and forwards nothing.
func (l *Link) Blackhole() { l.each((*Proxy).Blackhole) }

// BlackholeExisting leaves the present connections half-open; new ones work.
func (l *Link) BlackholeExisting() { l.each((*Proxy).BlackholeExisting) }

// BlackholeReplies lets records reach Kafka, but no acknowledgement return.
func (l *Link) BlackholeReplies() { l.each((*Proxy).BlackholeReplies) }

// Restore ends any fault.
func (l *Link) Restore() { l.each((*Proxy).Restore) }

func (l *Link) each(do func(*Proxy)) {
	for _, proxy := range l.Proxies {
		do(proxy)
	}
}
