defaults:
  - schema: report
  - common
  - _self_
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        runs=FOLDER                          searched at every depth (required)
        pool=[base_policy_path]              settings that change with the seed

      Example: policytune report runs=runs/sweep logdir=runs/report
