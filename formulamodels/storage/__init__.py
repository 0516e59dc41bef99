"""The format of saved fits, and `load`. docs/saving.md describes both."""
