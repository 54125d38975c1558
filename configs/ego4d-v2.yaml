# The paper's full model on Ego4D STA v2: 128 nouns and 81 verbs. The manifest gives the classes.
# The sizes and the training recipe are the defaults. It needs `sta import egovlp`.
staformer:
  image_encoder: facebook/dinov2-base
  video_encoder: egovlp
  pooling: frame_guided
  fusion: dual
encoder: {model: egovlp, frames: 16}
# The rule and the constants of the authors' code for this dataset.
affordances: {rule: released, reach: 1.5}
fusion: {affordance_nouns: 1, affordance_verbs: 1, affordance_background: absent}
