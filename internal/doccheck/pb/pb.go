// Package pb stands in for a reader's generated protobuf code.
package pb

import "google.golang.org/protobuf/types/known/structpb"

// Product is a generated message.
type Product = structpb.Struct
