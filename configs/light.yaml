# Real footage on a CPU: pretrained DINOv2-small, SigLIP, OWL-ViT and ResNet-18, and small sizes.
staformer:
  still_size: 224
  image_encoder: facebook/dinov2-small
  image_downscale: 1.5
  video_encoder: small
  clip_frames: 4
  clip_shape: [64, 112]
  video_tower: {width: 96, depth: 2, heads: 3, patch: 16, conv_stem: true}
  heads: 3
  pyramid_width: 64
  strides: [16, 32]
  anchor_sizes: [40, 96]
  train_proposals: 64
  test_proposals: 64
  sampled_proposals: 32
  roi_size: 4
  head_width: 256
  verb_loss: 0.5
  ttc_loss: 1
  scales: [1]
siamese: {size: 128, pairs: 400}
encoder: {frames: 1}
detector: {size: 360}
forecaster: {frames: 2, seconds: 0.25, size: 64, width: 64, depth: 2, heads: 4, latent: 2}
train:
  staformer:
    epochs: 50
    batch_size: 4
    micro_batch: 0
    processes: 1
    optimiser: adamw
    learning_rate: 5e-4
    decay_epochs: []
    max_gradient_norm: 5
  zones: {epochs: 2, batch_size: 16, learning_rate: 1e-3}
  hotspots: {epochs: 100, batch_size: 16, learning_rate: 1e-3}
# Two frames a second, SAM 2 at 384 pixels, and a small field.
scene:
  fps: 2
  size: 360
  masks: {size: 384, grid: 16, least_area: 0.002, most: 16, check_every: 2, stretch: 10}
  field: {size: 90, resolution: 192, knots: 2, bins: 32, samples: 12, rays: 1024, steps: 1000}
  features: {resolution: 64, rays: 1024, steps: 1000}
  index: {size: 54, regions: 32}
