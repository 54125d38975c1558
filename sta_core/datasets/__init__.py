"""Convert datasets to manifests, so that no later stage needs to know a dataset's format."""
