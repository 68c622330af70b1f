"""What the flags of `fix` do. Unlike a transform, a pass may run the model."""
