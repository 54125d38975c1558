# The flows that `sta serve` serves, for a work pool whose workers have this package installed.
# docs/operations.md has the commands. The variables are read as you deploy.
name: sta-pipeline

definitions:
  common: &common
    name: default
    parameters:
      manifest: "{{ $STA_MANIFEST }}"
      store: "{{ $STA_STORE }}"
      settings: [ego4d-v2]
    work_pool:
      name: sta

# Nothing is fetched: the entrypoints are modules of the installed package.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: .

deployments:
  - <<: *common
    entrypoint: sta_flows.deployments.run
    concurrency_limit: 1
    schedules:
      - cron: "0 2 * * *"
  - <<: *common
    entrypoint: sta_flows.deployments.rebuild
  - <<: *common
    entrypoint: sta_flows.deployments.submit
  - <<: *common
    entrypoint: sta_flows.deployments.train
