"""The seam to embedding models, with its adapters beside it."""
