package throttle

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	minSize = 64 << 10 // a smaller number has most likely lost its unit
	maxSize = 1 << 40
)

// sizeUnits are those of a Kubernetes quantity, in lower case. Its own parser
// would refuse "64MB", and would take "64m" for thousandths of a byte.
var sizeUnits = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

var sizes = kind[int64]{
	name: "size",
	parse: func(text string) (int64, error) {
		text = strings.TrimSuffix(strings.ToLower(text), "b")
		number := strings.TrimRight(text, "kmgti")
		unit, isUnit := sizeUnits[text[len(number):]]
		n, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !isUnit || math.IsNaN(n) {
			return 0, errors.New("must be a number with a unit, such as Mi, Gi, MB or GB")
		}
		// What is out of range stays so as an integer, for check to refuse.
		return int64(math.Ceil(max(-1, min(n*unit, maxSize+1)))), nil
	},
	check: func(n int64) error {
		if n == 0 {
			return nil
		}
		if n < minSize || n > maxSize {
			return errors.New("must be from 64Ki to 1Ti, and a number with no unit is in bytes")
		}
		return nil
	},
	format: func(n int64) string { return resource.NewQuantity(n, resource.BinarySI).String() },
}
