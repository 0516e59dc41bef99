"""Arrays and tables to figures. Matplotlib is imported on first use."""
