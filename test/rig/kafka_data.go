package rig

import (
	"os"
	"path/filepath"
)

// BackUpPartition copies the log of a partition, such as "orders-0", and returns a function
// that replaces the log with the copy. No record may be written during the copy, and the
// broker must be stopped during the restore.
func (b *Broker) BackUpPartition(t T, partition string) (restore func()) {
	t.Helper()
	logDirectory, backupDirectory := filepath.Join(b.dataDir(), partition), tempDir(t, "partition")
	must(t, "back up partition "+partition, os.CopyFS(backupDirectory, os.DirFS(logDirectory)))
	return func() {
		t.Helper()
		must(t, "remove partition "+partition, os.RemoveAll(logDirectory))
		must(t, "restore partition "+partition, os.CopyFS(logDirectory, os.DirFS(backupDirectory)))
	}
}
