"""What each command does, as a function. They wire the lower layers together."""
