# promtool test rules alerts_test.yml
# Samples are a minute apart, so "0+600x15" is 10 a second. Each case lists every alert
# that fires, which shows that the others do not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: ordinary traffic raises nothing
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+57000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0+3000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+600x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+1800x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+300x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: a cache that is nearly idle raises nothing, whatever its ratios
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+0x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0+300x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+240x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+240x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+240x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []

  - name: absent ids that reach the source are penetration, though they all miss
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+12000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0+48000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+48000x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CachePenetration"}', value: 1}
    alert_rule_test:
      - alertname: CachePenetration
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: shop, cache: product, severity: warning}
            exp_annotations: {summary: "product: 80% of reads ask for rows that do not exist"}

  - name: absent ids that the filter stops are penetration, summed over instances
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="a",result="redis_hit"}', values: 0+12000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="a",result="miss"}', values: 0+120x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="a",result="bloom_rejection"}', values: 0+36000x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product",instance="a"}', values: 0+36000x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product",instance="a"}', values: 0+0x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="b",result="redis_hit"}', values: 0+11760x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="b",result="miss"}', values: 0+120x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="b",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product",instance="b"}', values: 0+0x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product",instance="b"}', values: 0+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CachePenetration"}', value: 1}

  - name: waiters on a hot key are breakdown, though most reads miss
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+12000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0+48000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+0x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+45600x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheBreakdown"}', value: 1}
    alert_rule_test:
      - alertname: CacheBreakdown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: shop, cache: product, severity: warning}
            exp_annotations: {summary: "product: 95% of misses wait behind the loads of a few keys"}

  - name: misses everywhere are an avalanche, though some are shared
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+12000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0+48000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+0x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+12000x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheAvalanche",cause="misses"}', value: 1}
    alert_rule_test:
      - alertname: CacheAvalanche
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: shop, cache: product, severity: critical, cause: misses}
            exp_annotations: {summary: "product: 60% of reads miss, each on a key of its own"}

  - name: a crawler that the filter stops does not hide an avalanche
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+6000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0+6000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+48000x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+48000x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CachePenetration"}', value: 1}
          - {labels: '{alertname="CacheAvalanche",cause="misses"}', value: 1}

  - name: a cold start that is over in a minute raises nothing
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+60000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0 60000+0x14}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+0x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []

  - name: Redis being away is one avalanche, whatever follows from it
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="redis_hit"}', values: 0+0x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="miss"}', values: 0+60000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product"}', values: 0+0x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product"}', values: 0+54000x15}
      - {series: 'cacheguard_redis_nodes_down{job="shop",cache="product"}', values: 1+0x15}
      - {series: 'cacheguard_redis_errors_total{job="shop",cache="product"}', values: 0+600x15}
      - {series: 'cacheguard_local_cut_off{job="shop",cache="product"}', values: 1+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheAvalanche",cause="redis"}', value: 1}
    alert_rule_test:
      - alertname: CacheAvalanche
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: shop, cache: product, severity: critical, cause: redis}
            exp_annotations: {summary: "product: Redis is unreachable, so reads go to the source"}

  - name: invalidations that stay pending
    interval: 1m
    input_series:
      - {series: 'cacheguard_pending_invalidations{job="shop",cache="product"}', values: 3+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheInvalidationsPending"}', value: 1}
    alert_rule_test:
      - alertname: CacheInvalidationsPending
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: shop, cache: product, severity: critical}
            exp_annotations: {summary: "product: 3 invalidations have not reached Redis, so other instances may serve old rows"}

  - name: a source that fails
    interval: 1m
    input_series:
      - {series: 'cacheguard_loads_total{job="shop",cache="product"}', values: 0+600x15}
      - {series: 'cacheguard_load_errors_total{job="shop",cache="product"}', values: 0+300x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheLoadsFailing"}', value: 1}

  - name: a Redis that refuses commands and subscriptions
    interval: 1m
    input_series:
      - {series: 'cacheguard_redis_errors_total{job="shop",cache="product"}', values: 0+600x15}
      - {series: 'cacheguard_local_cut_off{job="shop",cache="product"}', values: 1+0x15}
      - {series: 'cacheguard_redis_nodes_down{job="shop",cache="product"}', values: 0+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheRedisErrors"}', value: 1}
          - {labels: '{alertname="CacheLocalCutOff"}', value: 1}

  - name: a filter is missed only on an instance that is read
    interval: 1m
    input_series:
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="busy",result="redis_hit"}', values: 0+6000x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="busy",result="miss"}', values: 0+0x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="busy",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product",instance="busy"}', values: 0+0x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product",instance="busy"}', values: 0+0x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="idle",result="redis_hit"}', values: 0+0x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="idle",result="miss"}', values: 0+0x15}
      - {series: 'cacheguard_reads_total{job="shop",cache="product",instance="idle",result="bloom_rejection"}', values: 0+0x15}
      - {series: 'cacheguard_absent_reads_total{job="shop",cache="product",instance="idle"}', values: 0+0x15}
      - {series: 'cacheguard_shared_reads_total{job="shop",cache="product",instance="idle"}', values: 0+0x15}
      - {series: 'cacheguard_bloom_state{job="shop",cache="product",instance="busy",state="missing"}', values: 1+0x15}
      - {series: 'cacheguard_bloom_state{job="shop",cache="product",instance="idle",state="missing"}', values: 1+0x15}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheBloomMissing"}', value: 1}

  - name: one hidden row is enough
    interval: 1m
    input_series:
      - {series: 'cacheguard_bloom_errors_total{job="shop",cache="product"}', values: 0+0x5 1+0x9}
    promql_expr_test:
      - expr: count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CacheBloomHidRows"}', value: 1}
