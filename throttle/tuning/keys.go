package tuning

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/reconcilethrottle/reconcile-throttle/internal/names"
	"github.com/reconcilethrottle/reconcile-throttle/throttle"
)

// maxIgnored bounds the keys that are named as ignored, since a ConfigMap can have very many.
const maxIgnored = 10

// readKeys returns a ConfigMap's settings by the names of their variables, and says which keys it ignored.
func readKeys(c *corev1.ConfigMap) (variables map[string]string, ignored []string, _ error) {
	known := knownVariables()
	variables = map[string]string{}
	givenAs := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(c.Data)) {
		name := variableName(key)
		if !slices.Contains(known, name) {
			if len(ignored) < maxIgnored {
				ignored = append(ignored, fmt.Sprintf("%s (the nearest setting is %s)", key, names.Nearest(name, known)))
			}
			continue
		}
		if other, twice := givenAs[name]; twice {
			return nil, nil, fmt.Errorf("%s and %s are the same setting: remove one", other, key)
		}
		variables[name], givenAs[name] = c.Data[key], key
	}
	if len(c.BinaryData) > 0 {
		ignored = append(ignored, "binaryData (settings go in data, as UTF-8)")
	}
	return variables, ignored, nil
}

// variableName makes THROTTLE_QPS of qps, throttle_qps, throttle-qps and --throttle-qps.
func variableName(key string) string {
	const prefix = "THROTTLE_"
	name := strings.ToUpper(strings.ReplaceAll(strings.TrimLeft(key, "-"), "-", "_"))
	return prefix + strings.TrimPrefix(name, prefix)
}

func knownVariables() (known []string) {
	var flags flag.FlagSet
	new(throttle.Options).BindFlags(&flags)
	flags.VisitAll(func(f *flag.Flag) { known = append(known, variableName(f.Name)) })
	return known
}
