"""The blocks of the sliding-window layers, which a sequence gives back once its window has passed them.

They have a pool of their own. A prefix hit can resume only where the whole window before it is still cached.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from livepath.cache.pool import BlockPool, blocks_for
from livepath.ops import BLOCK_TOKENS

_PASSED = 0  # stands in a block table for a block that was given back; attention masks it out
# A later turn of a chat often differs in the last few tokens of this one's prompt.
_BLOCKS_BEFORE_END = 4


def window_span(window: int) -> int:
    """The most blocks that one window can touch."""
    return blocks_for(window - 1) + 1


@dataclass
class WindowLease:
    """One running sequence's block table for the sliding layers."""

    table: list[int]
    first: int  # the entries before this one have been given back
    kept: list[range]  # the blocks that a later prompt is likeliest to resume from

    @property
    def held(self) -> list[int]:
        return self.table[self.first :]


class WindowManager:
    def __init__(self, blocks: int, window: int) -> None:
        self.pool = BlockPool(blocks)
        self._window = window

    def window_before(self, count: int) -> range:
        """The blocks that the token after the first `count` blocks attends to."""
        return range(self._first_visible(count * BLOCK_TOKENS), count)

    def resumable(self, hashes: Sequence[bytes], is_available: Callable[[bytes], bool]) -> int:
        """The most of these blocks that can be skipped, because the window before the next is available."""
        count = len(hashes)
        for index in reversed(range(count)):
            if index < self.window_before(count).start:
                break
            if not is_available(hashes[index]):
                count = index
        return count

    def demand(self, resumed: Sequence[bytes], length: int) -> tuple[int, list[int]]:
        """The fresh blocks and the cached ones with which a sequence starts: enough for a whole window."""
        first = self.window_before(len(resumed)).start
        end = min(blocks_for(length), first + window_span(self._window))
        return end - len(resumed), self.pool.cached_prefix(resumed[first:])

    def hold(self, resumed: Sequence[bytes], shared: int, length: int) -> WindowLease:
        """Takes the cached part of `demand`, for a sequence whose first `shared` blocks were seen before."""
        first, last = self.window_before(len(resumed)).start, length // BLOCK_TOKENS
        blocks = self.pool.acquire(0, self.pool.cached_prefix(resumed[first:])) or []
        prompt_end = range(self.window_before(last - _BLOCKS_BEFORE_END).start, last)
        # The start of a prompt is what others share most often, so it may take up to half of the pool.
        kept = [range(self.pool.capacity // 2), self.window_before(shared), prompt_end]
        return WindowLease([_PASSED] * first + blocks, first, kept)

    def cover(self, lease: WindowLease, tokens: int) -> int:
        """Finds blocks for the sequence's first `tokens`, and returns how many of them have one."""
        missing = min(blocks_for(tokens) - len(lease.table), self.pool.capacity - self.pool.in_use)
        if missing > 0:
            lease.table += self.pool.acquire(missing) or []
        return min(tokens, len(lease.table) * BLOCK_TOKENS)

    def cover_window(self, lease: WindowLease, length: int) -> None:
        """Takes the fresh part of `demand`."""
        self.cover(lease, min(length, (lease.first + window_span(self._window)) * BLOCK_TOKENS))

    def slide(self, lease: WindowLease, computed: int) -> None:
        """Gives back the blocks that no token after the first `computed` will attend to."""
        for index in range(lease.first, self._first_visible(computed)):
            is_kept = any(index in each for each in lease.kept)
            self.pool.release([lease.table[index]], evict_first=not is_kept)
            lease.table[index], lease.first = _PASSED, index + 1

    def skip_to(
        self, lease: WindowLease, hashes: Sequence[bytes], load: Callable[[bytes, int], bool]
    ) -> bool:
        """Moves a lease to the window after `hashes`, and has `load` fill the blocks that are not cached.

        It returns False, with the lease unchanged, if there is no room or a block cannot be loaded.
        """
        window = self.window_before(len(hashes))
        blocks = {index: found[0] for index in window if (found := self.pool.cached_prefix([hashes[index]]))}
        missing = [index for index in window if index not in blocks]
        if (taken := self.pool.acquire(len(missing), list(blocks.values()))) is None:
            return False
        for index, block in zip(missing, taken[len(blocks) :], strict=True):
            if not load(hashes[index], block):
                self.pool.release(taken)
                return False
            self.pool.publish(block, hashes[index])
            blocks[index] = block
        self.release(lease)
        lease.table, lease.first = [blocks.get(index, _PASSED) for index in range(len(hashes))], window.start
        return True

    def release(self, lease: WindowLease) -> None:
        self.pool.release(lease.held)

    def _first_visible(self, position: int) -> int:
        return max(0, position + 1 - self._window) // BLOCK_TOKENS
