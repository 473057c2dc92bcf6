"""The block allocator of the paged KV cache, with prefix caching.

A full block is published under a hash that is chained over every token before it. When its last user releases
it, it keeps its contents, so a later prompt with the same prefix can use it. Such idle blocks are evicted in
least-recently-used order.
"""

import hashlib
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence

from livepath.multimodal import MultimodalItem
from livepath.ops import BLOCK_TOKENS


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


def extend_hashes(
    hashes: list[bytes],
    token_ids: Sequence[int],
    tokens: int,
    salt: bytes,
    overlap: int = 0,
    media: Sequence[MultimodalItem] = (),
) -> None:
    """Adds a hash for each whole block of the first `tokens`.

    Each covers the salt and earlier tokens too, and the `overlap` later ones that a block depends on.
    Placeholder tokens say nothing of a multimodal item, so the block that it starts in covers its content.
    """
    tokens = min(tokens, len(token_ids) - overlap)
    for start in range(len(hashes) * BLOCK_TOKENS, tokens - BLOCK_TOKENS + 1, BLOCK_TOKENS):
        block = array("i", token_ids[start : start + BLOCK_TOKENS + overlap]).tobytes()
        block += b"".join(
            item.digest for item in media if start <= item.start < start + BLOCK_TOKENS + overlap
        )
        hashes.append(hashlib.sha256((hashes[-1] if hashes else salt) + block).digest())


class BlockPool:
    """Counts the references to each block. It holds block numbers only, and no tensors."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._touched = 0  # blocks from here on have never been used, and take no memory
        self._blank: list[int] = []
        self._idle: OrderedDict[int, None] = OrderedDict()  # cached but unused, oldest first
        self._users: Counter[int] = Counter()
        self._block_of: dict[bytes, int] = {}
        self._hash_of: dict[int, bytes] = {}

    @property
    def in_use(self) -> int:
        return len(self._users)

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._block_of

    def cached_prefix(self, hashes: Iterable[bytes]) -> list[int]:
        blocks = []
        for digest in hashes:
            if digest not in self._block_of:
                break
            blocks.append(self._block_of[digest])
        return blocks

    def fits(self, fresh: int, cached: Sequence[int]) -> bool:
        return self.in_use + fresh + sum(block in self._idle for block in cached) <= self.capacity

    def acquire(self, fresh: int, cached: Sequence[int] = ()) -> list[int] | None:
        """Returns the `cached` blocks and `fresh` new ones, or None, with nothing changed, if they do not
        fit.
        """
        if not self.fits(fresh, cached):
            return None
        for block in cached:
            self._idle.pop(block, None)
        blocks = [*cached, *(self._take_free() for _ in range(fresh))]
        self._users.update(blocks)
        return blocks

    def publish(self, block: int, digest: bytes) -> bool:
        """Offers a full, computed block to later prompts. Returns False if its hash is taken already."""
        if digest in self._block_of:
            return False
        self._block_of[digest] = block
        self._hash_of[block] = digest
        return True

    def forget(self, digest: bytes) -> None:
        """Withdraws a published block, unless it has been evicted already."""
        if (block := self._block_of.pop(digest, None)) is not None:
            del self._hash_of[block]
            if block in self._idle:
                del self._idle[block]
                self._blank.append(block)

    def release(self, blocks: Sequence[int], evict_first: bool = False) -> None:
        # Last block first: a prefix's tail is useless once its head is evicted.
        for block in reversed(blocks):
            self._users[block] -= 1
            if self._users[block] == 0:
                del self._users[block]
                if block in self._hash_of:
                    self._idle[block] = None
                    self._idle.move_to_end(block, last=not evict_first)
                else:
                    self._blank.append(block)

    def _take_free(self) -> int:
        if self._blank:
            return self._blank.pop()
        if self._touched < self.capacity:
            self._touched += 1
            return self._touched - 1
        block, _ = self._idle.popitem(last=False)
        del self._block_of[self._hash_of.pop(block)]
        return block
