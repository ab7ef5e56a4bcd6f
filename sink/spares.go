package sink

// spares keeps the memory of stored batches for the next records. Reused memory needs
// no zeroing or collecting and is still in the cache. It is guarded by Producer.mu.
type spares struct {
	// pages holds empty slices by their class.
	pages     [smallSpare/smallStep + largestSpare/largeStep + 1][][]byte
	pageBytes int
	queues    [][]entry
	// queueRoom is the capacity of all queues together.
	queueRoom int
}

const (
	// Sizes are rounded up to a step, so that a page fits more than one size of record.
	smallStep, smallSpare   = 128, 8 << 10
	largeStep, largestSpare = 4 << 10, 1 << 20
	// These bound what is kept beside the budget.
	mostSpareBytes   = 3 << 20
	mostSpareEntries = 8192
)

// classOf returns where pages for that size are kept, and their capacity.
func classOf(size int) (class, capacity int) {
	if size <= smallSpare {
		steps := (size + smallStep - 1) / smallStep
		return steps, steps * smallStep
	}
	steps := (size + largeStep - 1) / largeStep
	return smallSpare/smallStep + steps, steps * largeStep
}

// page returns an empty slice with room for size bytes.
func (s *spares) page(size int) []byte {
	if size > largestSpare {
		return make([]byte, 0, size)
	}
	class, capacity := classOf(size)
	if page := pop(&s.pages[class]); page != nil {
		s.pageBytes -= capacity
		return page
	}
	if s.pageBytes > mostSpareBytes/2 {
		// Full of sizes that no longer come.
		s.pages, s.pageBytes = [len(s.pages)][][]byte{}, 0
	}
	return make([]byte, 0, capacity)
}

// keepPage takes a page that nothing refers to any more.
func (s *spares) keepPage(page []byte) {
	if cap(page) <= largestSpare && s.pageBytes < mostSpareBytes {
		class, _ := classOf(cap(page))
		s.pages[class] = append(s.pages[class], page[:0])
		s.pageBytes += cap(page)
	}
}

// queue returns an empty slice for a partition's next records, or nil.
func (s *spares) queue() []entry {
	queue := pop(&s.queues)
	s.queueRoom -= cap(queue)
	return queue
}

// keepQueue takes the cleared entries of a stored batch. They must be a whole array: a
// part would keep more memory than is counted.
func (s *spares) keepQueue(entries []entry) {
	if s.queueRoom+cap(entries) <= mostSpareEntries {
		s.queues = append(s.queues, entries[:0])
		s.queueRoom += cap(entries)
	}
}

func pop[T byte | entry](stack *[][]T) (top []T) {
	if last := len(*stack) - 1; last >= 0 {
		top, (*stack)[last] = (*stack)[last], nil
		*stack = (*stack)[:last]
	}
	return top
}
