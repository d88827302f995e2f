# @package env
# Any of the 50 tasks: task=metaworld env.kwargs.task=NAME
task: metaworld
name: policytune/MetaWorld-v0
success_key: success
