"""Exact computation: enumeration and diagonalisation."""
