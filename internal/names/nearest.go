package names

import (
	"strings"
)

// Nearest returns the known name that takes the fewest edits to become name, or
// "" if none is known.
func Nearest(name string, known []string) string {
	name = strings.ToLower(name[:min(len(name), MaxLength)])
	best, least := "", 0
	for i, k := range known {
		if d := distance(name, strings.ToLower(k)); i == 0 || d < least {
			best, least = k, d
		}
	}
	return best
}

// distance is Levenshtein's, computed one row at a time.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
