"""`Model`: columns go through the kernels and come out as `Scores`."""
