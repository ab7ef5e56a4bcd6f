package rig

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	isolatedVariable = "WALPOST_TEST_ISOLATED"
	tunName          = "rig"
	nearHost         = "10.0.0.1"
)

// Isolate starts this program again in a network namespace of its own, so that
// StartNetwork changes nothing on the machine. It must come before any server starts,
// and needs root. Nothing can be fetched from there, so it first fetches everything.
func Isolate(t T) {
	t.Helper()
	if os.Getenv(isolatedVariable) != "" {
		configureLink(t, nil, "link set lo up")
		return
	}
	if os.Geteuid() != 0 {
		t.Fatalf("only root can create network namespaces")
	}
	PostgresBinDir(t, PostgresVersion(t))
	kafkaClassPath(t, KafkaVersion())
	connectClassPath(t)
	registryJar(t)
	self, err := os.Executable()
	must(t, "find this program", err)
	unshare, err := exec.LookPath("unshare")
	must(t, "find unshare, of util-linux", err)
	must(t, "set a variable", errors.Join(os.Setenv("WALPOST_TEST_BIN", Binary(t)), os.Setenv(isolatedVariable, "1")))
	must(t, "run unshare", syscall.Exec(unshare, slices.Concat([]string{unshare, "--net", self}, os.Args[1:]), os.Environ()))
}

// Network is a second network namespace, at a distance. In it 127.0.0.1 is this
// process's loopback, so a program there reaches every server at its usual address.
//
// The two are joined by TUN devices, between which whole packets are held back, as not
// every kernel has netem. TCP runs end to end, so its windows feel the delay.
type Network struct {
	namespace string
	oneWay    atomic.Int64
}

// StartNetwork creates the namespace, once in a process that has called Isolate.
func StartNetwork(t T) *Network {
	t.Helper()
	if os.Getenv(isolatedVariable) == "" {
		t.Fatalf("a distant network needs a process that has called rig.Isolate")
	}
	near, err := openTUN()
	must(t, "create a TUN device", err)
	var far, namespace *os.File
	created := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so no other goroutine inherits the namespace
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		if err == nil {
			far, err = openTUN()
		}
		created <- err
	}()
	must(t, "create a network namespace", <-created)
	t.Cleanup(func() { _ = errors.Join(near.Close(), far.Close(), namespace.Close()) })

	n := &Network{namespace: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())}
	// The queue outlasts any pause of this process, so that no packet is lost.
	const up = "link set " + tunName + " txqueuelen 30000 up"
	configureLink(t, nil, "address add "+nearHost+" peer "+DistantHost+" dev "+tunName, up)
	configureLink(t, n, "link set lo up", "address flush dev lo", "address add "+DistantHost+" peer "+nearHost+" dev "+tunName, up,
		"route add 127.0.0.1 dev "+tunName)
	go n.carry(near, far)
	go n.carry(far, near)
	return n
}

func configureLink(t T, in *Network, commands ...string) {
	t.Helper()
	cmd := in.command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := runTool(cmd)
	must(t, "configure a network with iproute2", err)
}

// openTUN creates the device in the calling thread's namespace. Like a network card it
// takes up to 64 kB of one connection at a time, behind a header that is passed on as it is.
func openTUN() (*os.File, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	request, _ := unix.NewIfreq(tunName) // the name is short enough
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := errors.Join(
		unix.IoctlIfreq(fd, unix.TUNSETIFF, request),
		unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4),
		os.WriteFile("/proc/sys/net/ipv4/conf/"+tunName+"/route_localnet", []byte("1"), 0),
	); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), tunName), nil
}

// carry moves packets one way, in order, until the devices are closed.
func (n *Network) carry(from, to *os.File) {
	type packet struct {
		data []byte
		due  time.Time
	}
	wire := make(chan packet, 1<<16)
	defer close(wire)
	go func() {
		for p := range wire {
			SleepUntil(p.due)
			_, _ = to.Write(p.data) // TCP sends a lost packet again
		}
	}()
	buf := make([]byte, 128<<10)
	for {
		size, err := from.Read(buf)
		if err != nil {
			return
		}
		wire <- packet{slices.Clone(buf[:size]), time.Now().Add(time.Duration(n.oneWay.Load()))}
	}
}

// SetRoundTrip sets the delay, and returns the median of a few round trips as measured.
func (n *Network) SetRoundTrip(t T, rtt time.Duration) time.Duration {
	t.Helper()
	n.oneWay.Store(int64(rtt / 2))
	closedPort := n.freeAddr(t)
	trips := make([]time.Duration, 9)
	for i := range trips {
		began := time.Now()
		if _, err := net.DialTimeout("tcp", closedPort, Patience); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("the distant network does not refuse a connection to a closed port: %v", err)
		}
		trips[i] = time.Since(began)
	}
	slices.Sort(trips)
	return trips[len(trips)/2]
}
