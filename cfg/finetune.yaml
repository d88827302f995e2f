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
        task=NAME                            if not the one it was pretrained for
        train.max_seconds=S                  or train.n_train_itr, train.max_env_steps,
                                             train.target_return, train.target_success
        train.actor_lr=X  policy.noise_std=X  env.n_envs=N  objective=clip|kl|clip_kl

      Example: policytune finetune base_policy_path=runs/base train.max_seconds=600
