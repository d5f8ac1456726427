"""The quality report: its figures, and the page that shows them."""
