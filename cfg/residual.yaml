defaults:
  - schema: residual
  - common
  - _self_
  - task: none
  - override hydra/job_logging: none

env:
  n_envs: 8

hydra:
  help:
    header: |2
        base_policy_path=PATH                a run folder or checkpoint (required)
        task=NAME                            the task to run (default: the checkpoint's)
        train.max_env_steps=N                when to stop (default: 100,000); or train.max_seconds
        env.n_envs=1                         one instance of the task, as for a robot
        dataset.path=PATH                    demonstrations with rewards, to learn from too
        residual.bound=X                     the largest correction; calibrated unless given

      Example: policytune residual base_policy_path=runs/base train.max_env_steps=60000
