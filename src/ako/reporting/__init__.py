"""Text and charts that the terminal and the reports share. It is not called `report`, which is an API function."""
