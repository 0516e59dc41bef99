"""`nls_by`: one model fitted to each of many groups."""
