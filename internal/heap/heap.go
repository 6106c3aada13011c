// Package heap is container/heap for elements that know their own position, so
// that any of them can be removed or moved in logarithmic time.
package heap

import (
	"container/heap"
	"slices"
)

// Order says how elements are compared, and where each keeps its position. It is a
// type parameter so that a heap is no larger than a slice.
type Order[T comparable] interface {
	Less(a, b T) bool
	// Position returns a field that the heap owns. It is zero outside the heap.
	Position(T) *int32
}

// Heap keeps its least element first. The zero value is empty.
type Heap[T comparable, O Order[T]] struct{ items items[T, O] }

// Items returns the elements, the least first and the rest in no order. The slice
// is valid until the next change.
func (h *Heap[T, O]) Items() []T { return h.items }

// Len returns the number of elements.
func (h *Heap[T, O]) Len() int { return len(h.items) }

// First returns the least element, or the zero T if there is none.
func (h *Heap[T, O]) First() (first T) {
	if len(h.items) > 0 {
		first = h.items[0]
	}
	return first
}

// Set puts x in its place if member is true, whether it is new or its order has
// changed. Otherwise it removes x, if it is there.
func (h *Heap[T, O]) Set(x T, member bool) {
	var order O
	switch index := int(*order.Position(x)) - 1; {
	case member && index < 0:
		heap.Push(&h.items, x)
	case member:
		heap.Fix(&h.items, index)
	case index >= 0:
		heap.Remove(&h.items, index)
	}
}

// Reorder restores the order after many elements have changed.
func (h *Heap[T, O]) Reorder() { heap.Init(&h.items) }

// items implements [heap.Interface].
type items[T comparable, O Order[T]] []T

func (s items[T, O]) Len() int { return len(s) }

func (s items[T, O]) Less(i, j int) bool {
	var order O
	return order.Less(s[i], s[j])
}

func (s items[T, O]) Swap(i, j int) {
	var order O
	s[i], s[j] = s[j], s[i]
	*order.Position(s[i]), *order.Position(s[j]) = int32(i+1), int32(j+1)
}

func (s *items[T, O]) Push(x any) {
	var order O
	*s = append(*s, x.(T))
	*order.Position(x.(T)) = int32(len(*s))
}

func (s *items[T, O]) Pop() any {
	var order O
	last := len(*s) - 1
	*order.Position((*s)[last]) = 0
	*s = slices.Delete(*s, last, last+1)
	// Give back the space that a backlog has left behind.
	const worthShrinking = 1024
	if cap(*s) > worthShrinking && len(*s) < cap(*s)/8 {
		*s = slices.Clone(*s)
	}
	return nil
}
