"""COCO metrics and box matching."""
