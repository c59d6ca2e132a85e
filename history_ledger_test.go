package cacheguard_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/cacheguard/cacheguard"
)

const (
	historyRows      = 48
	historyInstances = 3
)

// A ledger is the source of a random history, and the judge of what is read from it.
//
// Every change to a row, a removal too, takes the row's next version. An invalidation
// covers the version that the row had when it began, and from its return no read may
// give an earlier one. Reads are judged as they end, so a run of any length fits in
// fixed memory.
type ledger struct {
	mu   sync.Mutex
	rows [historyRows]ledgerRow

	// Set promises nothing to writers that race, so it excludes the row's other commits.
	setting [historyRows]sync.Mutex
}

type ledgerRow struct {
	version int
	removed int // the last version at which it did not exist

	fleet floors                   // from what Redis has confirmed
	own   [historyInstances]floors // from each instance's invalidations, confirmed or not
}

func (r *ledgerRow) exists() bool { return r.removed < r.version }

// floors are apart because DeleteTag cannot tell the Bloom filter of an insert.
type floors struct{ value, absence versionFloor }

// A versionFloor is the oldest version that a read may give, as it rose over time.
type versionFloor []floorStep

type floorStep struct {
	version int
	from    time.Time
}

func (f *versionFloor) raise(version int, from time.Time) {
	const remembered = 128 // forgetting a step can only hide a fault, never invent one
	if n := len(*f); n > 0 && (*f)[n-1].version >= version {
		return
	}
	if len(*f) == remembered {
		*f = slices.Delete(*f, 0, remembered/4)
	}
	// All of its room at once, or a soak would take its growth for a leak.
	*f = append(slices.Grow(*f, remembered-len(*f)), floorStep{version, from})
}

func (f *versionFloor) at(t time.Time) int {
	for _, step := range slices.Backward(*f) {
		if step.from.Before(t) {
			return step.version
		}
	}
	return 0
}

// newLedger returns a ledger in which every second row exists.
func newLedger() *ledger {
	l := new(ledger)
	for id := 0; id < historyRows; id += 2 {
		l.rows[id].version = 1
		l.rows[id].fleet.absence.raise(1, time.Time{})
	}
	return l
}

// A rowChange is what a writer wants to do to a row.
type rowChange int

const (
	upsertRow rowChange = iota
	updateRow           // only if it exists
	removeRow
)

func (l *ledger) commit(id int64, change rowChange) {
	l.setting[id].Lock()
	defer l.setting[id].Unlock()
	l.change(id, change)
}

func (l *ledger) change(id int64, change rowChange) product {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.rows[id]
	gone := change == removeRow || change == updateRow && !r.exists()
	if r.version++; gone {
		r.removed = r.version
	}
	return row(id, r.version)
}

func (l *ledger) query(ids []int64) map[int64]product {
	l.mu.Lock()
	defer l.mu.Unlock()
	found := map[int64]product{}
	for _, id := range ids {
		if r := &l.rows[id]; r.exists() {
			found[id] = row(id, r.version)
		}
	}
	return found
}

func ledgerIDs() []int64 { return append(idsUpTo(historyRows-1), 0) }

// scan reads every row first, so its keys are out of date by the time it gives them.
func (l *ledger) scan(ctx context.Context, add func(int64) error) error {
	var ids []int64
	for id := range l.query(ledgerIDs()) {
		ids = append(ids, id)
	}
	time.Sleep(3 * time.Millisecond)
	return cacheguard.Keys(ids...)(ctx, add)
}

// A cover is the versions that an invalidation is about to cover.
type cover struct {
	instance   int
	versions   map[int64]int
	valuesOnly bool
}

func (l *ledger) cover(instance int, ids []int64) cover {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := cover{instance: instance, versions: map[int64]int{}}
	for _, id := range ids {
		c.versions[id] = l.rows[id].version
	}
	return c
}

// enforce binds the reads that begin after from.
func (l *ledger) enforce(c cover, confirmed bool, from time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, version := range c.versions {
		bound := []*floors{&l.rows[id].own[c.instance]}
		if confirmed {
			bound = append(bound, &l.rows[id].fleet)
		}
		for _, f := range bound {
			if f.value.raise(version, from); !c.valuesOnly {
				f.absence.raise(version, from)
			}
		}
	}
}

// An observation is what one read gave for one row.
type observation struct {
	instance int
	id       int64
	began    time.Time
	behind   time.Duration // how late it may learn of other instances' writes
	value    product
	absent   bool
}

// judge returns what is wrong with an observation, or nil.
func (l *ledger) judge(o observation) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.rows[o.id]
	own, heard := &r.own[o.instance], o.began.Add(-o.behind)
	if o.absent {
		if floor := max(own.absence.at(o.began), r.fleet.absence.at(heard)); r.removed < floor {
			return fmt.Errorf("false absence: row %d has existed since version %d, and %d was announced", o.id, r.removed+1, floor)
		}
		return nil
	}
	if o.value.Version > r.version || !reflect.DeepEqual(o.value, row(o.id, o.value.Version)) {
		return fmt.Errorf("wrong value: row %d never was %+v", o.id, o.value)
	}
	if own, fleet := own.value.at(o.began), r.fleet.value.at(heard); o.value.Version < max(own, fleet) {
		return fmt.Errorf("stale read: version %d of row %d, after invalidations of %d by this instance and %d in the fleet",
			o.value.Version, o.id, own, fleet)
	}
	return nil
}
