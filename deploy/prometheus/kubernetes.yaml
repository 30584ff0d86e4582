# For a Prometheus in the cluster that has no operator. From another namespace, write votary-pods.NAMESPACE.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: votary
    authorization: {credentials_file: /secrets/api-key} # one of VOTARY_API_KEYS
    dns_sd_configs: [{names: [votary-pods], type: A, port: 8000, refresh_interval: 10s}]
