package engine

import "container/heap"

// A ranking says how a heap orders its items, and where each keeps its index in that heap.
type ranking[T any] struct {
	before func(a, b T) bool
	index  func(T) *int
}

// A ranked is a heap from which any item can be removed. The indexes count from one, so zero means "not in it".
type ranked[T any] struct {
	*ranking[T]
	items []T
}

// first returns the zero T if the heap is empty.
func (r *ranked[T]) first() (item T) {
	if len(r.items) > 0 {
		item = r.items[0]
	}
	return item
}

// set adds an item or moves it to its rank if present is true, and otherwise removes it.
func (r *ranked[T]) set(item T, present bool) {
	i := *r.index(item) - 1
	switch {
	case present && i < 0:
		heap.Push(r, item)
	case present:
		heap.Fix(r, i)
	case i >= 0:
		heap.Remove(r, i)
	}
}

func (r *ranked[T]) Len() int           { return len(r.items) }
func (r *ranked[T]) Less(i, j int) bool { return r.before(r.items[i], r.items[j]) }

func (r *ranked[T]) Swap(i, j int) {
	r.items[i], r.items[j] = r.items[j], r.items[i]
	*r.index(r.items[i]), *r.index(r.items[j]) = i+1, j+1
}

func (r *ranked[T]) Push(item any) {
	r.items = append(r.items, item.(T))
	*r.index(item.(T)) = len(r.items)
}

func (r *ranked[T]) Pop() any {
	last := len(r.items) - 1
	*r.index(r.items[last]) = 0
	clear(r.items[last:])
	r.items = r.items[:last]
	return nil
}
