package main

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/cacheguard/cacheguard"
)

const (
	requestTimeout = 5 * time.Second
	maxBodyBytes   = 4 << 10
)

var errBadRequest = errors.New("bad request")

type api struct {
	catalog      *catalog
	callerHeader string
	log          *slog.Logger
}

func (a api) routes(metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", a.handle(http.StatusOK, a.show))
	mux.Handle("GET /categories/{category}", a.handle(http.StatusOK, a.list))
	mux.Handle("POST /products", a.handle(http.StatusCreated, a.create))
	mux.Handle("PUT /products/{id}", a.handle(http.StatusOK, a.update))
	mux.Handle("DELETE /products/{id}", a.handle(http.StatusNoContent, a.remove))
	mux.Handle("GET /metrics", metrics)
	return http.MaxBytesHandler(mux, maxBodyBytes)
}

func (a api) show(ctx context.Context, r *http.Request) (any, error) {
	id, err := readID(r)
	if err != nil {
		return nil, err
	}
	return a.catalog.product(ctx, id)
}

func (a api) list(ctx context.Context, r *http.Request) (any, error) {
	number, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("page"), "1"))
	if err != nil {
		return nil, fmt.Errorf("%w: page must be a whole number", errBadRequest)
	}
	return a.catalog.list(ctx, Page{r.PathValue("category"), number})
}

func (a api) create(ctx context.Context, r *http.Request) (any, error) {
	p, err := readProduct(r)
	if err != nil {
		return nil, err
	}
	return a.catalog.create(ctx, p)
}

func (a api) update(ctx context.Context, r *http.Request) (any, error) {
	p, err := readProduct(r)
	if err == nil {
		p.ID, err = readID(r)
	}
	if err != nil {
		return nil, err
	}
	return p, a.catalog.update(ctx, p)
}

func (a api) remove(ctx context.Context, r *http.Request) (any, error) {
	id, err := readID(r)
	if err != nil {
		return nil, err
	}
	return nil, a.catalog.remove(ctx, id)
}

func readID(r *http.Request) (int64, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w: an id is a whole number", errBadRequest)
	}
	return id, nil
}

func readProduct(r *http.Request) (p Product, err error) {
	if err = json.UnmarshalRead(r.Body, &p, json.RejectUnknownMembers(true)); err == nil {
		err = checkProduct(p)
	}
	if err != nil {
		return p, fmt.Errorf("%w: %w", errBadRequest, err)
	}
	return p, nil
}

// handle answers with the endpoint's result as JSON, or with the status for its error.
func (a api) handle(success int, endpoint func(context.Context, *http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithValue(r.Context(), callerKey{}, a.caller(r))
		if r.Method != http.MethodGet {
			// A write that is cancelled may still commit, and nobody would know what to invalidate.
			ctx = context.WithoutCancel(ctx)
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()

		status := success
		body, err := endpoint(ctx, r)
		if err != nil {
			var message string
			status, message = a.explain(r, err)
			body = map[string]string{"error": message}
		}
		if status == http.StatusServiceUnavailable {
			w.Header().Set("Retry-After", "1")
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		if body != nil {
			_ = json.MarshalWrite(w, body) // fails only if the client has gone
		}
	}
}

func (a api) explain(r *http.Request, err error) (status int, message string) {
	switch {
	case errors.Is(err, sql.ErrNoRows): // from the database, a null marker or the filter alike
		return http.StatusNotFound, "no such product"
	case errors.Is(err, errBadRequest), errors.Is(err, cacheguard.ErrInvalidKey):
		return http.StatusBadRequest, err.Error()
	case errors.Is(err, cacheguard.ErrOverloaded), errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable, "too busy; try again"
	}
	a.log.Error("request failed", "route", r.Pattern, "error", err)
	return http.StatusInternalServerError, "internal error"
}

type callerKey struct{}

// caller names whom the rate limit charges for a request.
func (a api) caller(r *http.Request) string {
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return cmp.Or(r.Header.Get(a.callerHeader), host)
}

func callerOf(ctx context.Context) string {
	caller, _ := ctx.Value(callerKey{}).(string)
	return caller
}
