"""ln Z, pinned traces, moments and samples of any model, from an exact or a sampled backend."""
