// Package cacheguard is a cache over Redis that protects the database behind it.
//
//	cache, err := cacheguard.New[int64, Product](rdb, "product")
//	product, err := cache.Get(ctx, id, db.Product)
//	err = cache.Delete(ctx, id)
//
// There is one rule: after every insert, update or delete of a row, call
// [Client.Delete], or make the change inside [Client.Write]. Once Redis has confirmed
// that, no read that starts later returns the old row, however slow a load was.
//
// # The three failures
//
// Penetration is ids that do not exist reaching the database. Absence is cached by
// default; [WithValidator], [WithBloom] and [WithRateLimit] stop ids that never repeat.
//
// Breakdown is a hot key expiring under its callers. By default one instance in the
// fleet loads it while the others wait; with [WithLogicalExpire] or [WithRefreshAhead]
// nobody waits.
//
// Avalanche is many keys missing at once, or Redis going away. By default TTLs are
// jittered, at most 32 loads run at once, and a dead Redis is left alone; [WithLocal],
// [WithLoadBreaker], [WithStaleIfError] and [WithFallback] go further.
//
// # Loaders
//
// A load belongs to the cache, not to the caller that started it. Its context has
// that caller's values but not its cancellation, and it may outlive the request. So a
// loader must not use the request's transaction: read under [Bypass] there, and give
// the cache its own loader with [WithLoader].
//
// A loader reports absence with [ErrNotFound], [database/sql.ErrNoRows], an error
// given to [WithNotFound], or a nil pointer. Any other error is never stored.
package cacheguard
