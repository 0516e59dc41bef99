"""Problems that can be solved again on other responses, rows or held parameters."""
