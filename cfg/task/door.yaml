# @package env
task: door
name: gymnasium_robotics:AdroitHandDoor-v1
success_key: success
