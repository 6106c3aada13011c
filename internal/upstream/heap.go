package upstream

import (
	"container/heap"
	"math/rand/v2"
)

type ordered[T any] interface {
	before(T) bool
	position() *int
}

// A sorted set gives its first member, and adds or removes any, in logarithmic time.
type sorted[T ordered[T]] struct {
	members []T

	// Shuffling would take time for each member. Instead the next few are drawn at random.
	shuffles, random int
}

func (s *sorted[T]) add(m T)    { heap.Push(s, m) }
func (s *sorted[T]) remove(m T) { heap.Remove(s, *m.position()) }
func (s *sorted[T]) fix(m T)    { heap.Fix(s, *m.position()) }
func (s *sorted[T]) first() T   { return s.members[0] }

// draw returns the first member. When the count of shuffles has changed, it returns a random one,
// as many times as there are members.
func (s *sorted[T]) draw(shuffles int, random *rand.Rand) T {
	if shuffles != s.shuffles {
		s.shuffles, s.random = shuffles, s.Len()
	}
	if s.random == 0 {
		return s.first()
	}
	s.random--
	return s.members[random.IntN(s.Len())]
}

// The rest is heap.Interface.

func (s *sorted[T]) Len() int           { return len(s.members) }
func (s *sorted[T]) Less(i, j int) bool { return s.members[i].before(s.members[j]) }

func (s *sorted[T]) Swap(i, j int) {
	s.members[i], s.members[j] = s.members[j], s.members[i]
	*s.members[i].position(), *s.members[j].position() = i, j
}

func (s *sorted[T]) Push(x any) {
	m := x.(T)
	*m.position() = s.Len()
	s.members = append(s.members, m)
}

func (s *sorted[T]) Pop() any {
	last := s.Len() - 1
	clear(s.members[last:])
	s.members = s.members[:last]
	return nil
}
