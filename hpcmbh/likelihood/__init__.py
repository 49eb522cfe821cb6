"""The exact inner product, the fast likelihoods and Fisher matrices."""
