defaults:
  - schema: collect
  - common
  - _self_
  - task: none
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        checkpoint=PATH                      a run folder or checkpoint (required)
        n_episodes=N                         100 unless given
        task=NAME                            the task to run (default: the checkpoint's)

      Example: policytune collect checkpoint=runs/teacher logdir=runs/demos
