# @package env
# No task was named: jobs that start from a checkpoint take its task.
task: null
