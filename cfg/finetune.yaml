defaults:
  - schema: finetune
  - common
  - _self_
  - task: none
  - policy: auto
  - network: null
  - objective: clip
  - experiment: null
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        base_policy_path=PATH                a run folder or checkpoint (required)
        task=NAME                            the task to run (default: the checkpoint's)
        train.max_seconds=S                  when to stop; or train.max_env_steps, train.n_train_itr,
                                             train.target_return, train.target_success
        train.actor_lr=X  policy.noise_std=X  env.n_envs=N  objective=clip|kl|clip_kl

      Example: policytune finetune base_policy_path=runs/base train.max_seconds=600
