package conf

import (
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// maxExact is where a float64 starts to round whole numbers.
const maxExact = 1 << 53

var (
	decimal    = regexp.MustCompile(`^[-+]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$`)
	millicores = regexp.MustCompile(`^[0-9]{1,9}m$`)
)

// ParseNumber reads a number in a file or a flag. It is always decimal: to YAML and to Go's flags, 0100 would be 64.
func ParseNumber[T int64 | float64](text string) (T, error) {
	example := "number such as 2 or 0.5"
	if reflect.TypeFor[T]().Kind() == reflect.Int64 {
		example = "whole number such as 100"
	} else if millicores.MatchString(text) {
		count, _ := strconv.ParseFloat(strings.TrimSuffix(text, "m"), 64) // it has only digits
		return 0, fmt.Errorf("%q counts in thousandths: write %v", text, count/1000)
	}
	number, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || !decimal.MatchString(text) || float64(T(number)) != number || math.Abs(number) >= maxExact {
		return 0, fmt.Errorf("%.40q is not a %s", text, example)
	}
	return T(number), nil
}
