"""Every exact rewrite and fix, over sizes and edge values."""
