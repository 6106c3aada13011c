package throttle

import (
	"fmt"

	"github.com/reconcilethrottle/reconcile-throttle/internal/redact"
)

// quote shows the start of a user's text, as text, without a URL's credentials.
func quote(text string) string {
	const most = 200
	text = redact.Text(text[:min(len(text), maxText)])
	if len(text) > most {
		return fmt.Sprintf("%q...", text[:most])
	}
	return fmt.Sprintf("%q", text)
}
