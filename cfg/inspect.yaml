defaults:
  - schema: inspect
  - common
  - _self_
  - task: none
  - policy: auto
  - network: null
  - objective: clip
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        dataset.path=PATH                    what it holds, and a starter task file
        task=NAME                            whether the data fits it, and replays in it
        checkpoint=PATH                      its score with and without exploration noise, and
                                             fine-tuning's time and memory (takes finetune's keys)

      Example: policytune inspect dataset.path=demos.hdf5 task=lift
