"""Parsed templates on disk. Parsing takes longer than all the rest of a start from the cache."""

import sys

import jinja2
from jinja2.bccache import Bucket

from convkern.jit.storage import Store, digest

DISK_LIMIT_BYTES = 16 << 20
TEMPLATES = Store("templates", ".template")


class ParsedTemplates(jinja2.BytecodeCache):
    def __init__(self, settings: str) -> None:
        """`settings` must change with anything else that a template's parsed form depends on."""
        self._context = settings, jinja2.__version__, sys.version

    def load_bytecode(self, bucket: Bucket) -> None:
        if payload := TEMPLATES.read(self._key(bucket)):
            bucket.bytecode_from_string(payload)

    def dump_bytecode(self, bucket: Bucket) -> None:
        TEMPLATES.write(self._key(bucket), bucket.bytecode_to_string())
        TEMPLATES.trim(DISK_LIMIT_BYTES)

    def _key(self, bucket: Bucket) -> str:
        return digest(bucket.key, bucket.checksum, *self._context)
