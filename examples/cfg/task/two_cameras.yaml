# @package env
task: two_cameras
name: examples.two_cameras:TwoCameras-v0
success_key: success
obs_map:
  observation.state: [position, speed]
  observation.images.top: {camera: top, resize: [32, 32]}
  observation.images.wrist: {camera: wrist, resize: [32, 32]}
