"""The seam to storage, with its adapters beside it."""
