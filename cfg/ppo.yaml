defaults:
  - schema: ppo
  - common
  - _self_
  - task: none
  - policy: auto
  - network: mlp
  - optional scratch_network: ${network}
  - objective: clip
  - experiment: null
  - override hydra/job_logging: none

# Small networks, single actions and the classic settings suit learning from scratch.
policy:
  horizon_steps: 1
encoder:
  freeze: false
critic:
  width: 64
  depth: 2
  residual: false
  activation: tanh
env:
  n_envs: 8
train:
  n_train_itr: ${default:500}
  n_steps: ${by_policy:256}
  gamma: 0.99
  n_critic_warmup_itr: 0
  update_epochs: 10
  batch_size: ${by_policy:128}
  actor_lr: 3e-4
  critic_lr: 3e-4
  max_grad_norm: 0.5
  adam_eps: 1e-5
  target_kl: 0.1
  val_freq: ${by_policy:10}
  val_episodes: 32
  guard: false  # a young policy has little to lose, and dips as it learns

hydra:
  help:
    header: |
      The kind of policy follows the action space.

        task=NAME                            or task=gym env.name=ID (required)
        train.max_env_steps=N                or train.n_train_itr, train.max_seconds, train.target_return
        policy=gaussian|gmm|categorical      objective=clip|kl|clip_kl
        experiment=cartpole_classic          a complete recipe

      Example: policytune ppo task=cartpole train.target_return=475
