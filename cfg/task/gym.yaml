# @package env
# Any gymnasium id: task=gym env.name=ID
task: gym
