defaults:
  - schema: export
  - common
  - _self_
  - override hydra/job_logging: none

hydra:
  help:
    header: |2
        checkpoint=PATH                      a run folder or checkpoint (required)
        format=onnx|pt2                      onnx unless given; pt2 is torch.export's

      Example: policytune export checkpoint=runs/tuned logdir=runs/robot
