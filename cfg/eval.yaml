defaults:
  - schema: eval
  - common
  - _self_
  - task: none
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        checkpoint=PATH                      a run folder or checkpoint (required)
        checkpoint=[A,B]                     compare each later one with the first
        n_episodes=N                         100 unless given
        seeds=[3,5,8]                        or one episode for each of these reset seeds
        reset_options=FILE.jsonl             or one for each line, given to reset(options=)
        n_videos=N                           film the first N of them
        task=NAME                            the task to run (default: the checkpoint's)

      Example: policytune eval checkpoint=runs/base n_episodes=200
