# Prometheus rules for cacheguard. docs/monitoring.md says what each alert asks of you.
# Each is for one cache, over all the instances of a job. The floors of 10 a second keep
# an idle cache quiet; raise them to what your database would notice.
groups:
  - name: cacheguard
    rules:
      - record: job_cache:cacheguard_reads:rate2m
        expr: sum by (job, cache) (rate(cacheguard_reads_total[2m]))
      - record: job_cache:cacheguard_misses:rate2m
        expr: sum by (job, cache) (rate(cacheguard_reads_total{result="miss"}[2m]))
      - record: job_cache:cacheguard_absent_reads:rate2m
        expr: sum by (job, cache) (rate(cacheguard_absent_reads_total[2m]))
      - record: job_cache:cacheguard_shared_reads:rate2m
        expr: sum by (job, cache) (rate(cacheguard_shared_reads_total[2m]))

      # Misses that neither of the other failures explains. Any absent read that got past
      # the filter may have been a miss, so this errs low.
      - record: job_cache:cacheguard_spread_misses:rate2m
        expr: |
          clamp_min(
              job_cache:cacheguard_misses:rate2m
            - job_cache:cacheguard_shared_reads:rate2m
            - job_cache:cacheguard_absent_reads:rate2m
            + sum by (job, cache) (rate(cacheguard_reads_total{result="bloom_rejection"}[2m])),
            0)

      # One signal for each failure.
      - record: job_cache:cacheguard_absent_per_read:ratio_rate2m
        expr: job_cache:cacheguard_absent_reads:rate2m / (job_cache:cacheguard_reads:rate2m > 0)
      - record: job_cache:cacheguard_shared_per_miss:ratio_rate2m
        expr: job_cache:cacheguard_shared_reads:rate2m / (job_cache:cacheguard_misses:rate2m > 0)
      - record: job_cache:cacheguard_spread_misses_per_read:ratio_rate2m
        expr: |
          job_cache:cacheguard_spread_misses:rate2m
          / (job_cache:cacheguard_reads:rate2m - job_cache:cacheguard_absent_reads:rate2m > 0)

      - record: job_cache:cacheguard_redis_nodes_down:max
        expr: max by (job, cache) (cacheguard_redis_nodes_down)

      - alert: CachePenetration
        expr: |
          job_cache:cacheguard_absent_per_read:ratio_rate2m > 0.3
          and job_cache:cacheguard_absent_reads:rate2m > 10
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }}: {{ $value | humanizePercentage }} of reads ask for rows that do not exist"

      # Without Redis every hot key has waiters, which is a symptom of the avalanche.
      - alert: CacheBreakdown
        expr: |
          job_cache:cacheguard_shared_per_miss:ratio_rate2m > 0.75
          and job_cache:cacheguard_shared_reads:rate2m > 10
          unless max_over_time(job_cache:cacheguard_redis_nodes_down:max[2m]) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }}: {{ $value | humanizePercentage }} of misses wait behind the loads of a few keys"

      - alert: CacheAvalanche
        expr: |
          job_cache:cacheguard_spread_misses_per_read:ratio_rate2m > 0.3
          and job_cache:cacheguard_spread_misses:rate2m > 10
          unless max_over_time(job_cache:cacheguard_redis_nodes_down:max[2m]) > 0
        for: 2m
        labels: {severity: critical, cause: misses}
        annotations:
          summary: "{{ $labels.cache }}: {{ $value | humanizePercentage }} of reads miss, each on a key of its own"

      - alert: CacheAvalanche
        expr: job_cache:cacheguard_redis_nodes_down:max > 0
        for: 1m
        labels: {severity: critical, cause: redis}
        annotations:
          summary: "{{ $labels.cache }}: Redis is unreachable, so reads go to the source"

      - alert: CacheInvalidationsPending
        expr: sum by (job, cache) (cacheguard_pending_invalidations) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cache }}: {{ $value }} invalidations have not reached Redis, so other instances may serve old rows"

      - alert: CacheLoadsFailing
        expr: |
          sum by (job, cache) (rate(cacheguard_load_errors_total[2m]))
          / sum by (job, cache) (rate(cacheguard_loads_total[2m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cache }}: {{ $value | humanizePercentage }} of loads fail"

      - alert: CacheRedisErrors
        expr: |
          sum by (job, cache) (rate(cacheguard_redis_errors_total[2m])) > 1
          unless max_over_time(job_cache:cacheguard_redis_nodes_down:max[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }}: Redis is reachable, but refuses commands or times out"

      - alert: CacheLocalCutOff
        expr: |
          sum by (job, cache) (cacheguard_local_cut_off) > 0
          unless job_cache:cacheguard_redis_nodes_down:max > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }}: the local tier of {{ $value }} instances does not hear writes"

      # An instance gets its filter at its first read, so one that has had none is not at fault.
      - alert: CacheBloomMissing
        expr: |
          sum by (job, cache) (
            cacheguard_bloom_state{state="missing"}
            and ignoring (state, result) rate(cacheguard_reads_total[2m]) > 0
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }}: {{ $value }} instances have no Bloom filter, and let every key through"

      - alert: CacheBloomHidRows
        expr: sum by (job, cache) (increase(cacheguard_bloom_errors_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cache }}: the Bloom filter reported a row as absent that exists"
