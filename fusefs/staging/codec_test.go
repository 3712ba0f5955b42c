package staging

import (
	"reflect"
	"strconv"
	"testing"
)

// fill gives every exported field a value of its own, so that one which the codec forgets or misplaces shows.
func fill(v reflect.Value, n *int64, flag int64) {
	*n++
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), n, flag)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(v.Index(0), n, flag)
		fill(v.Index(1), n, flag)
	case reflect.Struct:
		for _, field := range v.Fields() {
			if field.CanSet() {
				fill(field, n, flag)
			}
		}
	case reflect.String:
		v.SetString("é\x00\n" + strconv.FormatInt(*n, 10))
	case reflect.Bool:
		v.SetBool(*n%7 == flag)
	case reflect.Int64:
		v.SetInt(-*n << 40)
	case reflect.Uint32, reflect.Uint64:
		v.SetUint(^uint64(*n))
	}
}

func TestRecordsReadBackAsWritten(t *testing.T) {
	for flag := range int64(7) {
		var r record
		fill(reflect.ValueOf(&r).Elem(), new(int64), flag)
		r.Unsynced.extent, r.Cut.Earlier = *r.Extent, map[string]version{r.Cut.Paths[0]: original}
		r.Cut.Holds, r.Slot.Local = map[string]string{r.Cut.Paths[1]: "why"}, false
		for i := range r.Results {
			r.Results[i].SHA256, r.Results[i].Reason = "", ""
		}
		var log codec
		log.record(&record{})
		log.record(&r)
		got, err := decode(log.bytes)
		check(t, err)
		if !reflect.DeepEqual(got, []record{{}, r}) {
			t.Errorf("got %+v, want %+v", got, r)
		}
		if _, err := decode(log.bytes[:len(log.bytes)-1]); err == nil {
			t.Error("a transaction that lacks its end was read")
		}
	}
}
