# @package env
task: hammer
name: gymnasium_robotics:AdroitHandHammer-v1
success_key: success
