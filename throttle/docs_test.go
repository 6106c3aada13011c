package throttle

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestTheOptionsPageHasTheTable(t *testing.T) {
	table := "| Setting | Meaning | Default | Example | Live |\n|---|---|---|---|---|\n"
	for _, s := range settings {
		live := map[bool]string{false: "yes", true: "no"}[s.restart]
		table += fmt.Sprintf("| `%s` | %s | %s | `%s` | %s |\n", s.name, s.usage, s.fallback, s.example, live)
	}
	page, err := os.ReadFile("../docs/options.md")
	if err != nil || !strings.Contains(string(page), table+"\n") {
		t.Errorf("docs/options.md (%v) should hold this table:\n%s", err, table)
	}
}
