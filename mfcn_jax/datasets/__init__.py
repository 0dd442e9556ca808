"""From a folder or a list to samples: layouts, manifests, splits and the audit."""
