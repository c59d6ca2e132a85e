package cacheprom_test

import (
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/extra/cacheprom"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})

	metrics := cacheprom.New()
	prometheus.MustRegister(metrics)
	http.Handle("GET /metrics", promhttp.Handler())

	cache, err := cacheguard.New[int64, string](rdb, "product", cacheguard.WithGuard(metrics.Guard("product")))
	if err != nil {
		log.Fatal(err)
	}
	if err := metrics.Add(cache); err != nil {
		log.Fatal(err)
	}
}
