# For docker-compose.yml. Each replica counts its own requests, so they are scraped one by one.
global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: votary
    authorization: {credentials_file: /secrets/api-key}
    static_configs: [{targets: ["votary-1:8000", "votary-2:8000"]}]
