package grant

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes. As text, 512Mi and 512MiB count in 1,024s, and 512M and 512MB in 1,000s.
type Size int64

// String rounds the size for people to read.
func (s Size) String() string { return humanize.IBytes(uint64(max(s, 0))) }

// MarshalText implements encoding.TextMarshaler, without rounding.
func (s Size) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(s), 10), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// The library drops commas, and would take 1,5G for 15G.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return fmt.Errorf("%.40q is not a size such as 512Mi, 512MB or 1.5GiB", text)
	}
	*s = Size(n)
	return nil
}

// Duration is a length of time. As text it is 90s, 1h30m or a whole number of days, 7d.
type Duration time.Duration

// String returns the duration without trailing zero units: 2h, not 2h0m0s.
func (d Duration) String() string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(time.Duration(d).String())
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	s := string(text)
	if count, ok := strings.CutSuffix(s, "d"); ok {
		if days, err := strconv.ParseUint(count, 10, 32); err == nil {
			s = fmt.Sprintf("%dh", 24*days)
		}
	}
	parsed, err := time.ParseDuration(s)
	if err != nil || parsed < 0 {
		return fmt.Errorf("%.40q is not a length of time such as 90s, 30m, 2h or 7d", text)
	}
	*d = Duration(parsed)
	return nil
}

// Money is a number of millionths of a US dollar. As text it is in dollars: 5, 0.25 or $1.50.
type Money int64

// Dollar is one US dollar.
const Dollar Money = 1_000_000

var dollars = regexp.MustCompile(`^\$?([0-9]{0,12})(?:\.([0-9]{1,6}))?$`)

// String returns the exact amount, with at least its cents: $1.50, $0.000125.
func (m Money) String() string {
	if m < 0 {
		return "-" + (-m).String()
	}
	const centDigits = 2
	fraction := fmt.Sprintf("%06d", m%Dollar)
	return fmt.Sprintf("$%d.%s%s", m/Dollar, fraction[:centDigits], strings.TrimRight(fraction[centDigits:], "0"))
}

// MarshalText implements encoding.TextMarshaler. It leaves out the dollar sign.
func (m Money) MarshalText() ([]byte, error) {
	return []byte(strings.Replace(m.String(), "$", "", 1)), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Money) UnmarshalText(text []byte) error {
	parts := dollars.FindStringSubmatch(string(text))
	if parts == nil || parts[1]+parts[2] == "" {
		return fmt.Errorf("%.40q is not an amount of dollars such as 5 or 0.25, with at most six decimals", text)
	}
	n, err := strconv.ParseInt(parts[1]+(parts[2] + "000000")[:6], 10, 64)
	*m = Money(n)
	return err
}
