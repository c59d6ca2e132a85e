package value

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"strings"

	json "github.com/goccy/go-json"
)

// A fingerprint starts with a letter for the encoding.
const (
	jsonMark   = "j"
	customMark = "c"
)

// maxOptionalVisits bounds the walk through types that refer to each other.
const maxOptionalVisits = 1024

func digest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:4])
}

// jsonPrint depends on JSON names and kinds only, so renaming a Go type or
// reordering its fields keeps stored entries.
func jsonPrint(root *shape) string {
	var out strings.Builder
	seen := map[*shape]int{}
	var describe func(*shape)
	describe = func(s *shape) {
		if n, ok := seen[s]; ok && s.kind >= pointer {
			fmt.Fprintf(&out, "^%d", n)
			return
		}
		seen[s] = len(seen)
		fmt.Fprintf(&out, "%d%s(", s.kind, s.name)
		if s.elem != nil {
			describe(s.elem)
		}
		for _, f := range s.fields {
			fmt.Fprintf(&out, "%q", f.name)
			describe(f.shape)
		}
		out.WriteString(")")
	}
	describe(root)
	return jsonMark + digest(out.String())
}

// customPrint covers every field and tag, since any may matter to the codec.
func customPrint(codecName string, root reflect.Type) string {
	var out strings.Builder
	seen := map[reflect.Type]bool{}
	var describe func(reflect.Type)
	describe = func(t reflect.Type) {
		fmt.Fprintf(&out, "%v(", t.Kind())
		defer out.WriteString(")")
		if seen[t] {
			return
		}
		seen[t] = true
		switch t.Kind() {
		case reflect.Map:
			describe(t.Key())
			describe(t.Elem())
		case reflect.Pointer, reflect.Slice, reflect.Array:
			describe(t.Elem())
		case reflect.Struct:
			for f := range t.Fields() {
				fmt.Fprintf(&out, "%s%q", f.Name, f.Tag)
				if f.IsExported() || f.Anonymous {
					describe(f.Type)
				}
			}
		default:
		}
	}
	describe(root)
	return customMark + digest(codecName+" "+out.String())
}

// optionalPrints lists the paths of the fields that JSON may omit.
func optionalPrints(root *shape) string {
	type place struct {
		shape *shape
		path  string
	}
	var out strings.Builder
	queue := []place{{root, ""}}
	for i := 0; i < len(queue) && i < maxOptionalVisits; i++ {
		at := queue[i]
		if at.shape.elem != nil {
			queue = append(queue, place{at.shape.elem, at.path})
		}
		for _, f := range at.shape.fields {
			path := at.path + "/" + f.name
			if f.optional {
				out.WriteString("+" + digest(path))
			}
			queue = append(queue, place{f.shape, path})
		}
	}
	return out.String()
}

// coveredBy reports whether a payload written for another type holds every field of s.
func (s *shape) coveredBy(fingerprint, payload string) bool {
	var doc any
	return strings.HasPrefix(fingerprint, jsonMark) &&
		json.Unmarshal([]byte(payload), &doc) == nil && doc != nil && s.within(doc, "", fingerprint)
}

func (s *shape) within(doc any, path, fingerprint string) bool {
	switch s.kind {
	case scalar, text:
		return doc != nil // the decoder rejects any other mismatch
	case pointer:
		return doc == nil || s.elem.within(doc, path, fingerprint)
	case list:
		elems, _ := doc.([]any)
		for _, elem := range elems {
			if !s.elem.within(elem, path, fingerprint) {
				return false
			}
		}
		return s.name == reflect.Slice.String() || s.name == fmt.Sprint(len(elems))
	case dict:
		members, _ := doc.(map[string]any)
		for _, member := range members {
			if !s.elem.within(member, path, fingerprint) {
				return false
			}
		}
	case record:
		members, isObject := doc.(map[string]any)
		for _, f := range s.fields {
			path := path + "/" + f.name
			member, present := members[f.name]
			if present && !f.shape.within(member, path, fingerprint) || !present && !strings.Contains(fingerprint, "+"+digest(path)) {
				return false
			}
		}
		return isObject
	case opaque:
		return doc != nil || s.nullable
	case dynamic:
	}
	return true
}
