package value

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"time"
	"unicode/utf8"
)

// maxExact is the largest integer up to which a float64 holds them all.
const maxExact = 1 << 53

var (
	errNotUTF8 = errors.New("a string is not valid UTF-8, which JSON would replace; use []byte or WithCodec")
	timeType   = reflect.TypeFor[time.Time]()
	anyShape   = &shape{kind: dynamic}
	anyList    = &shape{kind: list, elem: anyShape}
	anyDict    = &shape{kind: dict, elem: anyShape}
)

// survives returns an error if v would come back from JSON with other content.
// The encoder has accepted v, so it has no cycle.
func (s *shape) survives(v reflect.Value) error {
	switch s.kind {
	case text:
		if !utf8.ValidString(v.String()) {
			return errNotUTF8
		}
	case opaque:
		return s.opaqueSurvives(v)
	case dynamic:
		return survivesInAny(v)
	case pointer:
		if !v.IsNil() {
			return s.elem.survives(v.Elem())
		}
	case list:
		for i := 0; s.elem.kind != scalar && i < v.Len(); i++ {
			if err := s.elem.survives(v.Index(i)); err != nil {
				return err
			}
		}
	case dict:
		return s.membersSurvive(v)
	case record:
		return s.fieldsSurvive(v)
	case scalar:
	}
	return nil
}

// opaqueSurvives trusts a type's own marshaler, except where JSON is known to differ from it.
func (s *shape) opaqueSurvives(v reflect.Value) error {
	if !v.CanInterface() {
		return nil
	}
	if v.Type() == timeType {
		t, _ := reflect.TypeAssert[time.Time](v)
		if _, offset := t.Zone(); offset%60 != 0 {
			return errors.New("a time has seconds in its zone offset, which JSON would drop; use UTC")
		}
	}
	if s.asText {
		own := reflect.New(v.Type())
		own.Elem().Set(v)
		m, _ := reflect.TypeAssert[encoding.TextMarshaler](own)
		if text, _ := m.MarshalText(); !utf8.Valid(text) {
			return errNotUTF8
		}
	}
	return nil
}

func (s *shape) membersSurvive(v reflect.Value) error {
	for key, elem := range v.Seq2() {
		if key.Kind() == reflect.String && !utf8.ValidString(key.String()) {
			return errNotUTF8
		}
		if err := s.elem.survives(elem); err != nil {
			return err
		}
	}
	return nil
}

func (s *shape) fieldsSurvive(v reflect.Value) error {
	for i := range s.fields {
		f := &s.fields[i]
		// The error is a nil embedded pointer, which has nothing to lose.
		if inner, err := v.FieldByIndexErr(f.index); err == nil {
			if err := f.shape.survives(inner); err != nil {
				return fmt.Errorf("%s: %w", f.path, err)
			}
		}
	}
	return nil
}

// survivesInAny accepts what JSON has a type for. Numbers come back as float64,
// which counts as the same content while it is the same number.
func survivesInAny(v reflect.Value) error {
	if v.Kind() == reflect.Interface {
		if v = v.Elem(); !v.IsValid() {
			return nil
		}
	}
	switch kind := v.Kind(); {
	case marshals(v.Type()), v.Type().Name() == "Number" && kind == reflect.String: // comes back as something else
	case v.CanInt() && (v.Int() > maxExact || v.Int() < -maxExact), v.CanUint() && v.Uint() > maxExact:
		return errors.New("an integer past 2^53 inside an interface would be rounded; use a typed field or WithCodec")
	case v.CanInt(), v.CanUint(), v.CanFloat(), kind == reflect.Bool:
		return nil
	case kind == reflect.String:
		return (&shape{kind: text}).survives(v)
	case kind == reflect.Array, kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		return anyList.survives(v)
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		return anyDict.survives(v)
	}
	return fmt.Errorf("a %v inside an interface would come back as another type; use a typed field or WithCodec", v.Type())
}
