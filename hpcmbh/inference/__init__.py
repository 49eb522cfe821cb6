"""The posterior of a data stream: what joins the likelihoods to the sampler."""
