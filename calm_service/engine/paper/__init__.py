"""The paper's method: teachers, effects, proposals, the chain and the surrogate."""
