defaults:
  - schema: rlhf
  - common
  - _self_
  - override hydra/job_logging: none

hydra:
  help:
    header: |
      With no keys, distilgpt2 learns to write positively.

        model.name=NAME                      a hub name or folder
        model.train=top|lora|all             with model.top_layers=N or model.lora_rank=R
        prompts.path=FILE                    .txt, .jsonl or .csv
        reward.model=NAME                    or reward.function=file.py:name
        train.response_length=N  train.n_train_itr=N  train.actor_lr=X  kl.coef=X

      Example: policytune rlhf prompts.path=prompts.csv reward.function=mine.py:reward
