package holdqueue

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

var now = time.Unix(0, 0)

func push(q *queue, p place, keys ...int) {
	for _, key := range keys {
		q.Enqueue(q.Add(key, p, now), p, now, now)
	}
}

// pop runs so many keys from the front, and returns them.
func pop(q *queue, n int) (keys []int) {
	for range n {
		e := q.Front()
		q.Start(e)
		q.Remove(e)
		keys = append(keys, e.Key)
	}
	return keys
}

func expect(t *testing.T, got []int, want ...int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheOrderIsPriorityThenTenantThenArrival(t *testing.T) {
	q := &queue{}
	push(q, place{Tenant: "a"}, 1, 2, 3)
	push(q, place{Tenant: "b", Line: 1}, 4, 5)
	push(q, place{Tenant: "c", Priority: 1}, 6)
	expect(t, pop(q, 6), 6, 1, 4, 2, 5, 3)
}

func TestATenantWithOneKeyAtATimeIsNotAlwaysFirst(t *testing.T) {
	q := &queue{}
	push(q, place{Tenant: "backlog"}, 1, 2, 3, 4)
	var order []int
	for key := 11; key <= 13; key++ {
		push(q, place{Tenant: "trickle"}, key)
		order = append(order, pop(q, 2)...)
	}
	expect(t, order, 1, 11, 2, 12, 3, 13)
}

func TestATenantWithFewKeysGetsEveryOtherStartAmongBacklogs(t *testing.T) {
	q := &queue{}
	for tenant := 1; tenant <= 3; tenant++ {
		for key := range 10 {
			push(q, place{Tenant: fmt.Sprint(tenant)}, 100*tenant+key)
		}
	}
	push(q, place{Tenant: "few"}, 1, 2, 3)
	expect(t, pop(q, 8), 100, 200, 300, 1, 101, 2, 201, 3)
}

func TestALowPriorityGetsItsShareOnceItHasWaited(t *testing.T) {
	q := &queue{}
	push(q, place{Priority: -1}, -1, -2, -3)
	for key := range 100 {
		push(q, place{}, key)
	}
	var starts []int
	for i, key := range pop(q, 103) {
		if key < 0 {
			starts = append(starts, i)
		}
	}
	expect(t, starts, patience, patience+ageingShare, patience+2*ageingShare)
}

func TestRegroupPutsTheNeighboursOfAWitnessFirst(t *testing.T) {
	q := &queue{}
	push(q, place{}, 1, 2, 3, 4, 5, 6)
	witness := q.Get(4)
	q.Start(witness)
	q.Regroup(witness.Place(), witness.Arrival())
	expect(t, pop(q, 5), 3, 2, 1, 5, 6)
}

func TestASecondEntryOfAKeyLeavesTheFirstAlone(t *testing.T) {
	q := &queue{}
	first, second := q.Add(1, place{}, now), q.Add(1, place{}, now)
	q.Enqueue(second, place{}, now, now)
	if q.Front() != second {
		t.Error("the second entry does not wait")
	}
	q.Remove(second)
	if q.Get(1) != first {
		t.Error("the first entry has gone")
	}
}

func TestABacklogThatHasGoneLeavesLittleBehind(t *testing.T) {
	const backlog = 10_000
	q := &queue{}
	for key := range backlog {
		push(q, place{Tenant: fmt.Sprint(key), Line: key % 3}, key)
	}
	pop(q, backlog-1)
	if len(q.turns) > 256 || q.most > 1024 || len(q.lines) != 1 {
		t.Errorf("%d tenants, room for %d keys and %d lines are kept", len(q.turns), q.most, len(q.lines))
	}
}
