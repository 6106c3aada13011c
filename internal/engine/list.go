package engine

// An attemptList holds attempts in the order in which they were added. Its links are in the attempts
// themselves, so that a healthy item allocates nothing for it.
type attemptList struct {
	first, last *Attempt
	len         int
}

type links struct {
	list           *attemptList
	previous, next *Attempt
}

// moveTo puts an attempt at the end of a list, or in none. In the list that it is in, it keeps its place.
func (a *Attempt) moveTo(l *attemptList) {
	if a.list == l {
		return
	}
	a.unlink()
	if l == nil {
		return
	}
	a.links = links{list: l, previous: l.last}
	if l.last == nil {
		l.first = a
	} else {
		l.last.next = a
	}
	l.last = a
	l.len++
}

func (a *Attempt) unlink() {
	l := a.list
	if l == nil {
		return
	}
	if a.previous == nil {
		l.first = a.next
	} else {
		a.previous.next = a.next
	}
	if a.next == nil {
		l.last = a.previous
	} else {
		a.next.previous = a.previous
	}
	l.len--
	a.links = links{}
}

func (l *attemptList) all(yield func(*Attempt) bool) {
	for a := l.first; a != nil && yield(a); {
		a = a.next
	}
}
