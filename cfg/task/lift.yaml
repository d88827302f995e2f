# @package env
# robosuite's Lift, with the four keys that robomimic's low-dimensional policies see.
task: lift
name: policytune/Robosuite-v0
kwargs:
  env_name: Lift
  robots: Panda
max_episode_steps: 200
success_key: success
obs_map:
  robot0_eef_pos: robot0_eef_pos
  robot0_eef_quat: robot0_eef_quat
  robot0_gripper_qpos: robot0_gripper_qpos
  object: object
