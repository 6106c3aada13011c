package heap

import (
	"math/rand/v2"
	"testing"
)

type item struct {
	value int
	index int32
}

type byValue struct{}

func (byValue) Position(i *item) *int32 { return &i.index }
func (byValue) Less(a, b *item) bool    { return a.value < b.value }

func TestFirstIsTheLeastAfterEveryChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var h Heap[*item, byValue]
	items := make([]item, 40)
	members := map[*item]bool{}
	for step := range 20_000 {
		x := &items[random.IntN(len(items))]
		switch choice := random.IntN(20); {
		case choice == 0:
			for m := range members {
				m.value = -m.value
			}
			h.Reorder()
		case choice < 10:
			h.Set(x, false)
			delete(members, x)
		default:
			x.value = random.IntN(100)
			h.Set(x, true)
			members[x] = true
		}

		if h.Len() != len(members) {
			t.Fatalf("step %d: length %d, want %d", step, h.Len(), len(members))
		}
		for i := range items {
			x := &items[i]
			if members[x] != (x.index != 0) || members[x] && h.Items()[x.index-1] != x {
				t.Fatalf("step %d: position %d is wrong for an item whose membership is %t", step, x.index, members[x])
			}
			if members[x] && x.value < h.First().value {
				t.Fatalf("step %d: %d is first, and %d is less", step, h.First().value, x.value)
			}
		}
	}
}

func TestAHeapThatEmptiesGivesItsSpaceBack(t *testing.T) {
	var h Heap[*item, byValue]
	for i := range 100_000 {
		h.Set(&item{value: i}, true)
	}
	for h.First() != nil {
		h.Set(h.First(), false)
	}
	if h.Len() != 0 || cap(h.Items()) > 1024 {
		t.Errorf("length %d and capacity %d", h.Len(), cap(h.Items()))
	}
}
