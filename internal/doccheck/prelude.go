// Package doccheck tests the README and the manual against the library. It is a module
// of its own, so that what the recipes import stays out of the library's go.mod.
//
// This file is the prelude: a Go block without a package clause may use every name that
// is declared here and every package that is imported here.
//
//nolint:unused,revive // the users of these names and imports are in the Markdown files
package doccheck

import (
	"context"
	"database/sql"
	_ "errors"
	_ "fmt"
	_ "log"
	_ "log/slog"
	_ "net/http"
	_ "testing"
	_ "time"

	_ "github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/prometheus/client_golang/prometheus"
	_ "github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	_ "go.opentelemetry.io/otel"
	_ "google.golang.org/protobuf/proto"
	_ "gorm.io/gorm"

	"github.com/cacheguard/cacheguard"
	_ "github.com/cacheguard/cacheguard/cachetest"
	_ "github.com/cacheguard/cacheguard/codec"
	_ "github.com/cacheguard/cacheguard/extra/cacheotel"
	_ "github.com/cacheguard/cacheguard/extra/cacheprom"
	_ "github.com/cacheguard/cacheguard/internal/doccheck/pb"
)

// Product is the row of the manual's examples.
type Product struct {
	ID    int64
	Name  string
	Price int64
}

var (
	ctx   context.Context
	db    *sql.DB
	rdb   *redis.Client
	cache *cacheguard.Client[int64, Product]
	id    int64

	loadProduct    cacheguard.Loader[int64, Product]
	loadProducts   cacheguard.BatchLoader[int64, Product]
	loadProductIDs func(ctx context.Context, category string, page int) ([]int64, error)
)
