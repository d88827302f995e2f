defaults:
  - schema: import_dppo
  - common
  - _self_
  - task: none
  - override hydra/job_logging: none

hydra:
  help:
    header: |
      It takes DPPO's MLP, UNet and Gaussian policies.
      DPPO's YAML files also run as they are, with --config-dir=FOLDER --config-name=NAME.

        checkpoint=PATH                      DPPO's state_N.pt (required)
        dppo_config=PATH                     the YAML it was trained with (required)
        normalization_path=PATH              its normalization.npz (required)
        task=NAME                            if it is to be run

      Example: policytune import_dppo task=hopper checkpoint=state_25.pt
                 dppo_config=config.yaml normalization_path=normalization.npz
