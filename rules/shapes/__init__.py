"""Input shapes, optimization profiles, and the shapes that follow from them."""
