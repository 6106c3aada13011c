package throttle

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	maxText  = 64 << 10 // bytes in one value
	maxCount = 1_000_000
)

// kind is how values of one type are read, checked and written.
type kind[T any] struct {
	name   string // as pflag shows it
	parse  func(string) (T, error)
	check  func(T) error // may be nil
	format func(T) string
	merge  func(earlier, later T) T // for a flag that can be repeated; may be nil
}

// field is a kind bound to one field of Options.
type field struct {
	kind   string
	set    func(o *Options, text string, repeated bool) error
	check  func(*Options) error
	format func(*Options) string
}

func (k kind[T]) read(text string) (T, error) {
	v, err := k.parse(text)
	if err == nil && k.check != nil {
		err = k.check(v)
	}
	return v, err
}

func (k kind[T]) of(at func(*Options) *T) field {
	return field{
		kind: k.name,
		set: func(o *Options, text string, repeated bool) error {
			if len(text) > maxText {
				return fmt.Errorf("longer than %d bytes", maxText)
			}
			v, err := k.read(text)
			if err != nil {
				return err
			}
			if repeated && k.merge != nil {
				v = k.merge(*at(o), v)
			}
			*at(o) = v
			return nil
		},
		check: func(o *Options) error {
			if k.check == nil {
				return nil
			}
			return k.check(*at(o))
		},
		format: func(o *Options) string { return k.format(*at(o)) },
	}
}

// tidy removes what shells, YAML and editors leave around a value.
func tidy(text string) string {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	for _, pair := range [][2]string{{`"`, `"`}, {`'`, `'`}, {"“", "”"}, {"‘", "’"}} {
		inner, opens := strings.CutPrefix(text, pair[0])
		inner, closes := strings.CutSuffix(inner, pair[1])
		if opens && closes && !strings.Contains(inner, pair[1]) {
			return strings.TrimSpace(inner)
		}
	}
	return text
}

var errNegative = errors.New("must not be negative")

var durations = kind[time.Duration]{
	name: "duration",
	parse: func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.ToLower(spaceAtUnit.ReplaceAllString(text, "$1")))
		if err != nil {
			return 0, errors.New("must be a number with a unit: ms, s, m or h")
		}
		return d, nil
	},
	check: func(d time.Duration) error {
		const longest = 365 * 24 * time.Hour
		if d < 0 {
			return errNegative
		} else if d > longest {
			return errors.New("must be at most a year")
		}
		return nil
	},
	format: formatDuration,
}

var spaceAtUnit = regexp.MustCompile(`\s*(\pL+)\s*`)

// formatDuration writes 1h where Duration.String writes 1h0m0s.
func formatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

var counts = kind[int]{
	name: "int",
	parse: func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if errors.Is(err, strconv.ErrSyntax) {
			return 0, errors.New("must be a whole number")
		}
		return n, nil // if out of range, n is the nearest int, which check refuses
	},
	check: func(n int) error {
		if n < 0 {
			return errNegative
		} else if n > maxCount {
			return fmt.Errorf("must be at most %d", maxCount)
		}
		return nil
	},
	format: strconv.Itoa,
}

var rates = kind[float64]{
	name: "float",
	parse: func(text string) (float64, error) {
		f, err := strconv.ParseFloat(text, 64)
		if err != nil {
			return 0, errors.New("must be a number per second, with a point for fractions")
		}
		return f, nil
	},
	check: func(f float64) error {
		if math.IsNaN(f) || math.IsInf(f, 0) {
			return errors.New("must be a finite number")
		} else if f < 0 {
			return errNegative
		}
		return nil
	},
	format: func(f float64) string { return strconv.FormatFloat(f, 'g', -1, 64) },
}

var shares = kind[float64]{
	name: "percent",
	parse: func(text string) (float64, error) {
		number, isPercent := strings.CutSuffix(text, "%")
		f, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !isPercent && f != 0 {
			return 0, errors.New("must be a percentage, such as 20%")
		}
		return f / 100, nil
	},
	check: func(f float64) error {
		if !(f >= 0 && f < 1) { // NaN is neither
			return errors.New("must be at least 0% and under 100%")
		}
		return nil
	},
	format: func(f float64) string { return strconv.FormatFloat(100*f, 'g', 12, 64) + "%" },
}

var switches = kind[bool]{
	name: "bool",
	parse: func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "t", "yes", "y", "on", "1":
			return true, nil
		case "false", "f", "no", "n", "off", "0":
			return false, nil
		}
		return false, errors.New("must be true or false")
	},
	format: strconv.FormatBool,
}

var patterns = kind[[]string]{
	name: "regexp",
	parse: func(text string) (list []string, _ error) {
		for line := range strings.Lines(text) {
			if line = strings.TrimSpace(line); line != "" {
				list = append(list, line)
			}
		}
		return list, nil
	},
	check: func(list []string) error {
		_, err := compile(list)
		return err
	},
	format: func(list []string) string { return strings.Join(list, "\n") },
	merge:  func(a, b []string) []string { return slices.Concat(a, b) },
}

func compile(list []string) ([]*regexp.Regexp, error) {
	var compiled []*regexp.Regexp
	var faults []error
	for _, pattern := range list {
		re, err := regexp.Compile(pattern)
		if err == nil && (re.MatchString("") || re.MatchString("x") && re.MatchString("EOF")) {
			err = fmt.Errorf("%s would match every error", quote(pattern))
		}
		compiled, faults = append(compiled, re), append(faults, err)
	}
	return compiled, errors.Join(faults...)
}
