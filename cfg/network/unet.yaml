kind: unet
