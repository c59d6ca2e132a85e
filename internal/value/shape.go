package value

import (
	"cmp"
	"encoding"
	"encoding/json"
	jsonv2 "encoding/json/v2"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
)

// A shape is a Go type as JSON sees it.
type shape struct {
	kind   kind
	name   string  // of a scalar or opaque type, or of a dict's keys
	elem   *shape  // of a pointer, list or dict
	fields []field // of a record, by name

	// Of an opaque type.
	nullable bool // null is its zero value, and not only what a pointer to it would write
	asText   bool // by MarshalText
}

type kind int

const (
	scalar  kind = iota // a number or a boolean
	text                // a string
	opaque              // encodes itself, or is base64
	dynamic             // an empty interface
	pointer
	list
	dict
	record
)

type field struct {
	name     string
	path     string // as the user wrote it
	index    []int
	optional bool // JSON may leave it out
	shape    *shape
}

// shapeOf returns the shape of t, and an error for the first part of t that JSON
// would lose. The shape leaves such parts out.
func shapeOf(t reflect.Type) (*shape, error) {
	b := builder{shapes: map[reflect.Type]*shape{}}
	s := b.shape(t, "value type "+t.String())
	return s, b.loss
}

type builder struct {
	shapes map[reflect.Type]*shape
	loss   error
}

func (b *builder) lose(what, why, fix string) {
	if b.loss == nil {
		b.loss = fmt.Errorf("%s %s; %s or use WithCodec", what, why, fix)
	}
}

func (b *builder) shape(t reflect.Type, what string) *shape {
	if s := b.shapes[t]; s != nil {
		return s
	}
	s := &shape{name: t.Kind().String()}
	b.shapes[t] = s
	if encodesItself(t) {
		b.checkPromoted(t)
		s.kind, s.name = opaque, t.String()
		s.nullable = t.Kind() == reflect.Slice || t.Kind() == reflect.Map
		s.asText = !has[json.Marshaler](t) && !has[jsonv2.MarshalerTo](t)
		return s
	}
	if marshals(t) {
		b.lose(what, fmt.Sprintf("holds a %v, which has a marshaler but no unmarshaler, and may not come back whole", t), "add one")
	}
	switch t.Kind() {
	case reflect.String:
		s.kind = text
	case reflect.Pointer:
		s.kind, s.elem = pointer, b.shape(t.Elem(), what)
	case reflect.Slice, reflect.Array:
		if t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 {
			s.kind, s.name, s.nullable = opaque, "bytes", true
			break
		}
		s.kind, s.elem = list, b.shape(t.Elem(), what)
		if t.Kind() == reflect.Array {
			s.name = fmt.Sprint(t.Len())
		}
	case reflect.Map:
		if key := reflect.Zero(t.Key()); key.Kind() != reflect.String && !key.CanInt() && !key.CanUint() && !isText(t.Key()) {
			b.lose(what, fmt.Sprintf("has map keys of type %v, which JSON cannot hold", t.Key()), "use string keys")
		}
		s.kind, s.name, s.elem = dict, t.Key().Kind().String(), b.shape(t.Elem(), what)
	case reflect.Struct:
		s.kind = record
		b.addFields(s, []reflect.Type{t}, nil, false)
		slices.SortFunc(s.fields, func(a, b field) int { return cmp.Compare(a.name, b.name) })
	case reflect.Interface:
		s.kind = dynamic
		if t.NumMethod() > 0 {
			b.lose(what, fmt.Sprintf("holds the interface %v, which JSON cannot decode", t), "use a concrete type")
		}
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		b.lose(what, fmt.Sprintf("holds a %v, which JSON cannot encode", t), "remove it")
	default:
	}
	return s
}

// addFields adds the fields of the last of owners, a chain of embedded structs.
func (b *builder) addFields(s *shape, owners []reflect.Type, index []int, optional bool) {
	t := owners[len(owners)-1]
	for f := range t.Fields() {
		what := "field " + cmp.Or(t.Name(), "struct") + "." + f.Name
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		at := slices.Concat(index, f.Index)
		inner, indirect := f.Type, f.Type.Kind() == reflect.Pointer
		if indirect {
			inner = inner.Elem()
		}
		embedded := f.Anonymous && inner.Kind() == reflect.Struct
		switch {
		case f.Name == "_", f.Type.Size() == 0 && !f.IsExported(): // holds nothing
		case f.Tag.Get("json") == "-":
			b.lose(what, `is tagged json:"-" and would be lost`, "remove the tag")
		case !f.IsExported() && (!embedded || indirect):
			b.lose(what, "is unexported and would be lost", "export it")
		case embedded && name == "" && slices.Contains(owners, inner):
			b.lose(what, "embeds its own type and would be lost", "name it")
		case embedded && name == "":
			b.addFields(s, append(owners, inner), at, optional || indirect)
		default:
			name = cmp.Or(name, f.Name)
			if i := slices.IndexFunc(s.fields, func(f field) bool { return f.name == name }); i >= 0 {
				b.lose(what, fmt.Sprintf("has the JSON name %q, like %s, and one would be lost", name, s.fields[i].path), "rename one")
				continue
			}
			omits := strings.Contains(options, "omitempty") || strings.Contains(options, "omitzero")
			s.fields = append(s.fields, field{name, what, at, optional || omits, b.shape(f.Type, what)})
		}
	}
}

// checkPromoted catches a struct such as struct{ time.Time; Note string }, which
// the marshaler of its embedded field encodes without the other fields.
func (b *builder) checkPromoted(t reflect.Type) {
	if t.Kind() != reflect.Struct || t.NumField() < 2 || declaresMarshaler(t) {
		return
	}
	for f := range t.Fields() {
		if own := marshals(f.Type) || f.Type.Kind() == reflect.Pointer && marshals(f.Type.Elem()); !f.Anonymous || !own {
			b.lose("field "+t.Name()+"."+f.Name, "would be lost, because an embedded field's marshaler encodes the whole struct", "name the embedded field")
		}
	}
}

// declaresMarshaler tells a method in t's own source from a promoted one, which
// is a wrapper that the compiler wrote.
func declaresMarshaler(t reflect.Type) bool {
	for _, name := range []string{"MarshalJSONTo", "MarshalJSON", "MarshalText"} {
		m, ok := t.MethodByName(name)
		if !ok {
			m, ok = reflect.PointerTo(t).MethodByName(name)
		}
		if ok {
			file, _ := runtime.FuncForPC(m.Func.Pointer()).FileLine(m.Func.Pointer())
			return file != "<autogenerated>"
		}
	}
	return false
}

func marshals(t reflect.Type) bool {
	return has[json.Marshaler](t) || has[jsonv2.MarshalerTo](t) || has[encoding.TextMarshaler](t)
}

func unmarshals(t reflect.Type) bool {
	return has[json.Unmarshaler](t) || has[jsonv2.UnmarshalerFrom](t) || has[encoding.TextUnmarshaler](t)
}

func encodesItself(t reflect.Type) bool { return marshals(t) && unmarshals(t) }

func isText(t reflect.Type) bool {
	return has[encoding.TextMarshaler](t) && has[encoding.TextUnmarshaler](t)
}

func has[Interface any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Interface]())
}
