# An example for a broker that was started with --metrics-listen 127.0.0.1:15692.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: leveret
    # With very many queues, take /metrics, and do without the panels and alerts for single queues.
    metrics_path: /metrics/per-object
    static_configs:
      - targets: ["127.0.0.1:15692"]
