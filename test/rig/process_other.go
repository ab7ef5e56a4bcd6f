//go:build !linux

package rig

import (
	"fmt"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

// dieWithParent has no equivalent here, so only cleanups stop the children.
func dieWithParent(*syscall.SysProcAttr, syscall.Signal) {}

// peakRSS is the present size while the process runs, and the peak afterwards.
func (p *process) peakRSS() int64 {
	if !p.running() {
		return p.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	}
	var kB int64
	_, _ = fmt.Sscan(p.ps("rss="), &kB)
	return kB << 10
}

func (p *process) liveCPUTime() time.Duration {
	var minutes, seconds float64
	_, _ = fmt.Sscanf(p.ps("time="), "%f:%f", &minutes, &seconds)
	return time.Duration((60*minutes + seconds) * float64(time.Second))
}

func (p *process) ps(column string) string {
	out, _ := runTool(exec.Command("ps", "-o", column, "-p", strconv.Itoa(p.cmd.Process.Pid)))
	return out
}
