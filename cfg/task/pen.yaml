# @package env
task: pen
name: gymnasium_robotics:AdroitHandPen-v1
success_key: success
