# @package env
# Meta-World with one reward: 1 for success, which ends the episode. Add env.kwargs.task=NAME
task: metaworld_sparse
name: policytune/MetaWorld-v0
max_episode_steps: 200
success_key: success
end_on_success: true
reward_from_success: true
