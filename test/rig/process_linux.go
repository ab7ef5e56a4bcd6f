package rig

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func dieWithParent(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }

// peakRSS is 0 once the process has ended. The rusage of a dead child is no
// substitute: it counts the memory that its parent had at the fork.
func (p *process) peakRSS() int64 {
	_, rest, _ := strings.Cut(readFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid)), "VmHWM:")
	var kB int64
	_, _ = fmt.Sscan(rest, &kB)
	return kB << 10
}

// liveCPUTime reads the clock that clock_getcpuclockid names, since /proc counts only
// in hundredths of a second. It is 0 once the process has ended.
func (p *process) liveCPUTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(^int32(p.cmd.Process.Pid)<<3|2, &used)
	return time.Duration(used.Nano())
}
