"""Bytes in and out: tables, the cache, downloads and the hub."""
