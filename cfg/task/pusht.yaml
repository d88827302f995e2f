# @package env
# The return is Push-T's score: the best coverage / 0.95.
task: pusht
name: policytune/PushT-v0
success_key: success
obs_map:
  state: state  # the pusher's x and y; the block's x, y and angle
transforms:
  - state[0:4]
  - state[2:4] - state[0:2]
  - sin(state[4])
  - cos(state[4])
  - action - state[0:2]
