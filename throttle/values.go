package throttle

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const maxText = 64 << 10 // bytes in one value

// kind is how values of one type are read, checked and written.
type kind[T any] struct {
	name   string // as pflag shows it
	parse  func(string) (T, error)
	check  func(T) error
	format func(T) string
	list   bool // whether a repeated flag adds to the value
}

// value is a kind bound to one field.
type value struct {
	kind   string
	list   bool
	set    func(text string) error // leaves the field alone if it fails
	check  func() error
	format func() string // "" for zero
}

func (k kind[T]) at(field *T) value {
	return value{
		kind: k.name,
		list: k.list,
		set: func(text string) error {
			if len(text) > maxText {
				return fmt.Errorf("longer than %d bytes", maxText)
			}
			v, err := k.parse(text)
			if err = errors.Join(err, k.check(v)); err == nil {
				*field = v
			}
			return err
		},
		check: func() error { return k.check(*field) },
		format: func() string {
			if text := k.format(*field); text != k.format(*new(T)) {
				return text
			}
			return ""
		},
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

// upTo returns a check that a number is from zero to most, which the error spells as limit.
func upTo[T time.Duration | int | float64](most T, limit string) func(T) error {
	return func(v T) error {
		switch {
		case v < 0:
			return errors.New("must not be negative")
		case v <= most: // NaN is not
			return nil
		}
		return errors.New("must be " + limit)
	}
}

var durations = kind[time.Duration]{
	name: "duration",
	parse: func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.ToLower(spaceAtUnit.ReplaceAllString(text, "$1")))
		if err != nil {
			return 0, errors.New("must be a number with a unit: ms, s, m or h")
		}
		return d, nil
	},
	check:  upTo(365*24*time.Hour, "at most a year"),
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
	check:  upTo(1_000_000, "at most 1000000"),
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
	check:  upTo(math.MaxFloat64, "a finite number"),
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
	check:  func(bool) error { return nil },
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
	list:   true,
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
