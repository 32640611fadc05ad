rule_files: [../../../examples/alerts.yml]
tests:
  - name: a healthy cluster is quiet
    interval: 1m
    input_series:
      - {series: 'crushstore_monitors_reachable{job="crushstore", instance="a"}', values: 1x60}
      - {series: 'crushstore_monitors_reachable{job="crushstore", instance="b"}', values: 0x60}
      - {series: 'crushstore_pgs{job="crushstore", state="clean"}', values: 64x60}
      - {series: 'crushstore_pgs{job="crushstore", state="down"}', values: 0x60}
      - {series: 'crushstore_problems{job="crushstore", code="one_drive", severity="note"}', values: 1x60}
      - {series: 'crushstore_osd_up{job="crushstore", host="a", osd="0"}', values: 0x60}
      - {series: 'crushstore_maintenance{job="crushstore"}', values: 1x60}
      - {series: 'crushstore_daemon_restarts_total{job="crushstore", host="a", daemon="monitor"}', values: 0x50 1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 60m, exp_samples: []}
  - name: each trouble raises its alert, once however many managers are scraped
    interval: 1m
    input_series:
      - {series: 'crushstore_monitors_reachable{job="crushstore"}', values: 0x250}
      - {series: 'crushstore_pgs{job="crushstore", instance="a", state="down"}', values: 2x250}
      - {series: 'crushstore_pgs{job="crushstore", instance="b", state="down"}', values: 2x250}
      - {series: 'crushstore_pgs{job="crushstore", state="degraded"}', values: 9x250}
      - {series: 'crushstore_problems{job="crushstore", code="no_quorum", severity="error"}', values: 1x250}
      - {series: 'crushstore_osd_up{job="crushstore", instance="a", host="a", osd="0"}', values: 0x250}
      - {series: 'crushstore_osd_up{job="crushstore", instance="b", host="a", osd="0"}', values: 0x250}
      - {series: 'crushstore_monitor_in_quorum{job="crushstore", host="a"}', values: 0x250}
      - {series: 'crushstore_host_up{job="crushstore", host="a"}', values: 0x250}
      - {series: 'crushstore_daemon_up{job="crushstore", host="b", daemon="gateway.0"}', values: 0x250}
      - {series: 'crushstore_daemon_restarts_total{job="crushstore", host="b", daemon="etcd"}', values: 0+1x250}
      - {series: 'crushstore_osd_free_bytes{job="crushstore", host="b", osd="1"}', values: 10x250}
      - {series: 'crushstore_osd_size_bytes{job="crushstore", host="b", osd="1"}', values: 100x250}
      - {series: 'crushstore_osd_damaged_records_total{job="crushstore", host="b", osd="1"}', values: 0x240 1x10}
      - {series: 'crushstore_gateway_requests_total{job="crushstore", host="b", code="200"}', values: 0+100x250}
      - {series: 'crushstore_gateway_requests_total{job="crushstore", host="b", code="503"}', values: 0+5x250}
      - {series: 'crushstore_bucket_used_bytes{job="crushstore", bucket="x"}', values: 95x250}
      - {series: 'crushstore_bucket_quota_bytes{job="crushstore", bucket="x"}', values: 100x250}
      - {series: 'crushstore_maintenance{job="another"}', values: 1x250}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}) == 1)
        eval_time: 250m
        exp_samples: [{labels: "{}", value: 14}]
