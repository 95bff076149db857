"""Verifies JSON Web Tokens, and reads the caller's tenant, principals and permissions from them."""

from ragward.server.tokens.claims import ADMIN, PERMISSIONS, READ, WRITE, Claims
from ragward.server.tokens.verifying import Tokens, mint, unverified

__all__ = ["ADMIN", "PERMISSIONS", "READ", "WRITE", "Claims", "Tokens", "mint", "unverified"]
