# For `serve` and `stream` on this machine, with serve.port = 8080 and stream.metrics_port = 9100.
# The alerts expect the names of these jobs to start with `freshrank`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: freshrank-serve
    # authorization: { credentials_file: api-key }  # if serve.api_key is set
    static_configs:
      - targets: ["127.0.0.1:8080"]
  - job_name: freshrank-stream
    static_configs:
      - targets: ["127.0.0.1:9100"]
