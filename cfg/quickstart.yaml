defaults:
  - schema: quickstart
  - common
  - _self_
  - task: hopper
  - policy: diffusion
  - network: mlp
  - objective: clip
  - experiment: null
  - override hydra/job_logging: none

dataset:
  path: ${shipped:hopper.npz}
pretrain:
  val_freq: 1000
train:
  n_train_itr: ${default:60}

hydra:
  help:
    header: |2
        policy=diffusion|flow|gaussian|gmm   the kind of policy
        train.n_train_itr=N                  PPO iterations; train.* are the keys of finetune
        pretrain.n_epochs=N                  pretrain.* are the train.* keys of pretrain

      Example: policytune quickstart policy=flow seed=1
