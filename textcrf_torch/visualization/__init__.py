"""Drawing results on images, and the review page."""
