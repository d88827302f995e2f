# @package env
task: relocate
name: gymnasium_robotics:AdroitHandRelocate-v1
success_key: success
