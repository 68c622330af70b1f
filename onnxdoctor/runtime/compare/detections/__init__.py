"""Detections are compared as sets, since near-equal scores swap and rows come and go at a cut."""
