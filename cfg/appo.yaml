defaults:
  - schema: appo
  - common
  - _self_
  - task: none
  - policy: auto
  - network: null
  - objective: clip
  - optional start: scratch  # with base_policy_path, it becomes `checkpoint`, which sets nothing
  - experiment: null
  - override hydra/job_logging: none

# For fine-tuning, where an update is slow and each batch that waits is one more update of lag.
env:
  n_envs: 20
train:
  train_batch_size: 1280
  learner_queue_size: 1
  n_train_itr: ${default:60}
  val_freq: 1
  save_model_freq: 1

hydra:
  help:
    header: |2
        task=NAME                            to train from scratch, or
        base_policy_path=PATH                to fine-tune a pretrained policy
        ray.n_workers=N  env.n_envs=N        workers, and environments in each
        ray.address=HOST:PORT                join a cluster; without it, Ray stays on this machine
        train.max_seconds=S                  or train.max_env_steps, train.target_return

      Example: policytune appo task=cartpole train.target_return=450
