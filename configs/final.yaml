# A final entry: models and the database learn from train and val together. Nothing is held out,
# so the last epoch is kept. Set train.staformer.epochs to the best epoch of an earlier run.
train: {with_val: true}
