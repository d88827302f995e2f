defaults:
  - schema: pretrain
  - common
  - _self_
  - task: none
  - policy: diffusion
  - network: mlp
  - experiment: null
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        dataset.path=PATH                    a file or folder of demonstrations (required)
        task=NAME                            to evaluate it, and to fine-tune it later
        policy=diffusion|flow|gaussian|gmm|categorical   network=mlp|unet|transformer
        base_policy_path=PATH                go on cloning from a run folder or checkpoint
        policy.horizon_steps=N               actions in a chunk
        train.n_epochs=N  train.max_seconds=S

      Example: policytune pretrain task=hopper dataset.path=demos.npz
