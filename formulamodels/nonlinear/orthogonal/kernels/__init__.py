"""The compiled part of orthogonal distance regression."""
