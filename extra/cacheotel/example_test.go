package cacheotel_test

import (
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/cacheguard/cacheguard"
	"github.com/cacheguard/cacheguard/extra/cacheotel"
)

func Example() {
	rdb := redis.NewClient(&redis.Options{Addr: "localhost:6379"})

	telemetry, err := cacheotel.New() // on the global providers
	if err != nil {
		log.Fatal(err)
	}
	cache, err := cacheguard.New[int64, string](rdb, "product", cacheguard.WithGuard(telemetry.Guard("product")))
	if err != nil {
		log.Fatal(err)
	}
	if err := telemetry.Add(cache); err != nil {
		log.Fatal(err)
	}
}
