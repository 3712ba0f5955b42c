package grantd_test

import (
	"encoding"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/conf"
)

func TestReferenceHasEveryKey(t *testing.T) {
	page, err := os.ReadFile("../docs/config.md")
	if err != nil {
		t.Fatal(err)
	}
	// compare holds the table under a heading to the keys of a type. A key that has keys of its own has a heading too.
	var compare func(heading string, typ reflect.Type)
	compare = func(heading string, typ reflect.Type) {
		for slices.Contains([]reflect.Kind{reflect.Slice, reflect.Map, reflect.Pointer}, typ.Kind()) {
			typ = typ.Elem()
		}
		if typ.Kind() != reflect.Struct || typ.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
			return
		}
		var keys, described []string
		for field := range typ.Fields() {
			if key := field.Tag.Get("yaml"); field.IsExported() && key != "-" {
				keys = append(keys, key)
				compare(key, field.Type)
			}
		}
		_, section, _ := strings.Cut(string(page), "# "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n#")
		for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` ").FindAllStringSubmatch(section, -1) {
			described = append(described, row[1])
		}
		slices.Sort(keys)
		slices.Sort(described)
		if !slices.Equal(keys, described) {
			t.Errorf("%s has the keys %q, and docs/config.md describes %q", heading, keys, described)
		}
	}
	compare("grantd.yaml", reflect.TypeFor[grantd.Config]())
	compare("node.yaml", reflect.TypeFor[conf.Node]())
}
