package replication

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

const (
	narrowest = 64 << 10
	// A window of bytesPerMicro for each microsecond of round trip carries more than a walsender sends.
	bytesPerMicro = 192
	// Beyond widestNarrow, a window's worth and a pause's do not both fit the server's send buffer.
	widestNarrow = 1 << 20
	// Beyond longestLink, widestNarrow would carry less than an eager reader gets.
	longestLink = 25 * time.Millisecond
	wideWindow  = 4 << 20
	// fewestSegments keeps the tail of a burst from passing for a trickle.
	fewestSegments = 4
)

// window is the receiving end of a TCP connection. On any other, it never narrows.
type window struct {
	conn net.Conn
	// size is what narrow asked for; the kernel doubles that.
	size int
	// refused is set once the link has proved too long for a narrow window.
	refused bool
	// bytes and segments had arrived at the last look.
	bytes    uint64
	segments uint32
}

// narrow reports whether it did. It works only after connecting; set earlier, the
// size would cap the window for good.
func (w *window) narrow() bool {
	if w.refused {
		return false
	}
	if info := w.info(); info != nil {
		w.size = narrowFor(time.Duration(info.Min_rtt) * time.Microsecond)
	}
	w.refused = w.size == 0 || !granted(w.size) || !w.resize(w.size)
	return !w.refused
}

// narrowFor is the size for a round trip, or 0 if the window is best left to the kernel.
func narrowFor(roundTrip time.Duration) int {
	if roundTrip > longestLink {
		return 0
	}
	return min(max(narrowest, int(roundTrip.Microseconds())*bytesPerMicro), widestNarrow)
}

func (w *window) widen() { w.resize(wideWindow) }

// resize sets the clamp too, which the kernel lowers with the buffer but does not raise with it.
func (w *window) resize(size int) (ok bool) {
	w.control(func(fd int) {
		ok = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size) == nil
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_WINDOW_CLAMP, 2*size)
	})
	return ok
}

// granted reports whether net.core.rmem_max allows a buffer. It tries on a spare socket,
// because the kernel stops sizing one that has asked.
func granted(size int) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	got, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	return got >= 2*size
}

// trickling reports whether the segments since the last look were far from full. A
// server with a queue sends full ones, however slow or long the link.
func (w *window) trickling() bool {
	info := w.info()
	if info == nil || info.Data_segs_in-w.segments < fewestSegments {
		return false
	}
	mean := (info.Bytes_received - w.bytes) / uint64(info.Data_segs_in-w.segments)
	w.bytes, w.segments = info.Bytes_received, info.Data_segs_in
	return mean < uint64(min(info.Rcv_mss*2/3, shortRead))
}

// forget leaves what has arrived so far out of the next trickling.
func (w *window) forget() {
	if info := w.info(); info != nil {
		w.bytes, w.segments = info.Bytes_received, info.Data_segs_in
	}
}

func (w *window) info() (info *unix.TCPInfo) {
	w.control(func(fd int) {
		if got, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			info = got
		}
	})
	return info
}

func (w *window) control(do func(fd int)) {
	if tcp, ok := w.conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { do(int(fd)) })
		}
	}
}
