defaults:
  - schema: import_policy
  - common
  - _self_
  - task: none
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        checkpoint=PATH                      a LeRobot folder or hub name, an ONNX file, a
                                             Stable-Baselines3 zip, or a module's weights (required)
        module=my_file.MyClass               for weights: their class, with module_kwargs.NAME=X
        normalization_path=PATH              for Stable-Baselines3: VecNormalize's statistics
        policy.cond_steps=N                  observations of history, if the file does not say
        task=NAME                            if it is to be run

      Example: policytune import_policy checkpoint=my_policy.pt module=my_policy.Policy
                 task=gym env.name=my_task:MyTask-v0 logdir=runs/mine
