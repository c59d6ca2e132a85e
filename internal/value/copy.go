package value

import (
	"reflect"
	"slices"
)

// Flat reports whether assignment copies all of a T. Strings and times are
// immutable, so sharing what they point to is as good as a copy.
func Flat[T any]() bool { return flat(reflect.TypeFor[T]()) }

func flat(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return flat(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if t != timeType && !flat(f.Type) {
				return false
			}
		}
		return true
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return false
	default:
		return true
	}
}

// Copier returns a function that copies a decoded value, with the same outcome as
// decoding it again, and says about how many bytes that took. It returns nil for a
// type that only its decoder knows how to build.
func (c *Codec[V]) Copier() func(V) (V, int) {
	detach := detacherOf(reflect.TypeFor[V](), nil)
	if detach == nil || c.custom != nil {
		return nil
	}
	return func(v V) (V, int) {
		bytes := detach(reflect.ValueOf(&v).Elem())
		return v, bytes
	}
}

// A detacher replaces what v points to with copies, and returns their size.
type detacher func(v reflect.Value) (bytes int)

// detacherOf returns nil if t has a part that is hidden, dynamic, recursive or built
// by its own unmarshaler.
func detacherOf(t reflect.Type, outer []reflect.Type) detacher {
	switch kind := t.Kind(); {
	case flat(t):
		return func(reflect.Value) int { return 0 }
	case slices.Contains(outer, t), unmarshals(t) && (kind != reflect.Slice || !flat(t.Elem())):
		return nil
	case kind == reflect.Struct:
		return structDetacher(t, append(outer, t))
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Array, kind == reflect.Map && flat(t.Key()):
		if elem := detacherOf(t.Elem(), append(outer, t)); elem != nil {
			return containerDetacher(t, elem)
		}
	}
	return nil
}

func structDetacher(t reflect.Type, outer []reflect.Type) detacher {
	var indexes []int
	var fields []detacher
	for f := range t.Fields() {
		if flat(f.Type) {
			continue
		}
		detach := detacherOf(f.Type, outer)
		if detach == nil || !f.IsExported() {
			return nil
		}
		indexes, fields = append(indexes, f.Index[0]), append(fields, detach)
	}
	return func(v reflect.Value) (bytes int) {
		for i, detach := range fields {
			bytes += detach(v.Field(indexes[i]))
		}
		return bytes
	}
}

func containerDetacher(t reflect.Type, elem detacher) detacher {
	size, deep := int(t.Elem().Size()), !flat(t.Elem()) //nolint:gosec // the size of a type
	each := func(v reflect.Value) (bytes int) {
		for i := 0; deep && i < v.Len(); i++ {
			bytes += elem(v.Index(i))
		}
		return bytes
	}
	switch t.Kind() {
	case reflect.Array:
		return each
	case reflect.Slice:
		return func(v reflect.Value) int {
			// Growing a full slice moves it, in one allocation where MakeSlice takes two.
			if v.SetCap(v.Len()); v.Len() > 0 {
				v.Grow(1)
			}
			return v.Cap()*size + each(v)
		}
	case reflect.Pointer:
		return func(v reflect.Value) int {
			if v.IsNil() {
				return 0
			}
			own := reflect.New(t.Elem())
			own.Elem().Set(v.Elem())
			v.Set(own)
			return size + elem(own.Elem())
		}
	default:
		return func(v reflect.Value) (bytes int) {
			if v.IsNil() {
				return 0
			}
			own := reflect.MakeMapWithSize(t, v.Len())
			key, item := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
			for pairs := v.MapRange(); pairs.Next(); {
				key.SetIterKey(pairs)
				item.SetIterValue(pairs)
				bytes += int(t.Key().Size()) + size + elem(item) //nolint:gosec // as above
				own.SetMapIndex(key, item)
			}
			v.Set(own)
			return bytes
		}
	}
}
