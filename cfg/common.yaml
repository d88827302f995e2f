# What every job shares. Each key's default, type and meaning is in docs/config.md.
defaults:
  - _self_

hydra:
  # Jobs write their own folder, and only once the input has been checked.
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${logdir}
    subdir: ${hydra.job.num}
  hydra_logging:
    root: {level: WARNING}
    loggers:
      hydra: {level: INFO}
      hydra_plugins: {level: INFO}
  help:
    app_name: policytune
    template: |
      ${hydra.help.header}
      Every job takes logdir, seed, device, wandb.mode (or wandb=null), and --multirun.
      Add --cfg job to print the config; docs/config.md explains every key.
      policytune --help lists the jobs.
