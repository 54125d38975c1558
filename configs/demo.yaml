# Small versions of every model, trained from nothing on the generated world. No downloads.
staformer:
  still_size: 96
  image_encoder: small
  image_downscale: 1
  image_tower: {width: 64, depth: 1, heads: 2, patch: 8, conv_stem: true}
  video_encoder: small
  clip_frames: 3
  clip_seconds: 0.5
  clip_shape: [48, 64]
  video_tower: {width: 64, depth: 1, heads: 2, patch: 8, conv_stem: true}
  heads: 2
  pyramid_width: 48
  strides: [8, 16]
  anchor_sizes: [14, 28]
  anchor_ratios: [1]
  train_proposals: 32
  test_proposals: 32
  sampled_proposals: 24
  roi_size: 3
  head_width: 128
  verb_loss: 0.5
  ttc_loss: 1
  scales: [1]
# At this size bf16 gains nothing, and the figures then hold on any CPU.
candidates: {precision: fp32}
siamese: {trunk: small, size: 128, pairs: 1500, near_seconds: 0.5}
zones: {fps: 1}
encoder: {model: small, size: 48, frames: 1}
detector: {model: trained, trunk: small, size: 96}
forecaster: {frames: 4, seconds: 0.5, trunk: small, size: 32, width: 64, depth: 2, heads: 4, latent: 2}
# Chosen on seed 0.
fusion: {affordance_nouns: 0.5, affordance_verbs: 0.5, hotspot_width: 0.05}
train:
  staformer:
    epochs: 4
    batch_size: 16
    micro_batch: 0
    processes: 1
    optimiser: adamw
    learning_rate: 2e-3
    weight_decay: 0.05
    decay_epochs: []
    max_gradient_norm: 5
    validate: false
  zones: {epochs: 4, batch_size: 32, learning_rate: 2e-3}
  encoder: {epochs: 4, batch_size: 64}
  hands: {epochs: 2, learning_rate: 5e-3}
  hotspots: {epochs: 12, batch_size: 64, learning_rate: 2e-3}
