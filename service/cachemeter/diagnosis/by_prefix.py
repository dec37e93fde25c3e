"""Placing calls by the hashes of their blocks, and finding the block that changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress, count
from operator import ne

from cachemeter.diagnosis.by_size import Thread
from cachemeter.diagnosis.entries import Edit, Entry, Lookup
from cachemeter.usage.prefix import Prefix

MAX_EDITED = 4  # with more new blocks in front of it, a repeated block is a coincidence
SIZE_ERROR = 1.5  # how far a size worked out from bytes may be from the true one


@dataclass(slots=True)
class Prompt:
    lookup: Lookup
    prefix: Prefix
    folded: bool  # its last block stands for all the rest, so its hash changes as a conversation grows


@dataclass(slots=True, eq=False)
class _Node(Entry):
    """An entry of the first `depth` of these hashes. A run of blocks with no fork in it is one node."""

    hashes: tuple[int, ...] = ()
    depth: int = 0
    measured: bool = False  # a call ended here, so `tokens` is no estimate
    children: dict[int, "_Node"] = field(default_factory=dict)


def place_by_prefix(prompts: Iterable[Prompt], find_edits: bool = True) -> None:
    root = _Node(measured=True)
    ends: dict[tuple[int, ...], Entry] = {}
    folds: dict[tuple[Entry, int | None], Thread] = {}
    reads: defaultdict[_Node, Counter[int]] = defaultdict(Counter)
    senders: dict[int, Prompt] = {}  # the last call to write each block

    for prompt in prompts:
        lookup, hashes = prompt.lookup, prompt.prefix.hashes
        if hashes in ends:
            lookup.entry = ends[hashes]
            continue
        listed = hashes[:-1] if prompt.folded else hashes
        shared = node = _descend(root, listed, prompt)
        if lookup.read and (source := _fork_read(shared, lookup)):
            reads[source][lookup.read] += 1
        if shared.depth < len(listed):
            node = shared.children[listed[shared.depth]] = _node(shared, len(listed), prompt)
            if find_edits:
                _find_edit(prompt, shared.depth, senders)
                senders.update(dict.fromkeys(hashes[shared.depth :], prompt))
        if prompt.folded:
            key = node, lookup.call.session
            if key not in folds:
                folds[key] = Thread(Entry(node, _measured_tokens(node)))
            folds[key].place(lookup)
        else:
            node.tokens, node.stored, node.measured = lookup.tokens, True, True
            lookup.entry = node
        ends[hashes] = lookup.entry

    for node, sizes in reads.items():
        size, times = sizes.most_common(1)[0]
        if not node.measured and (times > 1 or size / SIZE_ERROR < node.tokens < size * SIZE_ERROR):
            node.tokens, node.stored = size, True


def _node(parent: _Node, depth: int, prompt: Prompt) -> _Node:
    """Its size is estimated from bytes, and is 0 without them."""
    names, hashes, kib = prompt.prefix
    tokens = round(prompt.lookup.tokens * sum(kib[:depth]) / (sum(kib) or 1))
    return _Node(parent, tokens, block=names[depth - 1], hashes=hashes, depth=depth)


def _measured_tokens(node: Entry | None) -> int:
    while isinstance(node, _Node) and not node.measured:
        node = node.parent
    return node.tokens if node else 0


def _descend(node: _Node, hashes: tuple[int, ...], prompt: Prompt) -> _Node:
    """The longest prefix of `hashes` that an earlier call sent, made a node if it was not one."""
    length = len(hashes)
    while node.depth < length and (child := node.children.get(hashes[node.depth])):
        start, end = node.depth, child.depth
        if hashes[start:end] != child.hashes[start:end]:
            fork = _node(node, _first_difference(hashes, child.hashes), prompt)
            fork.stored = bool(fork.tokens) and prompt.lookup.call.rates.automatic  # needs no breakpoint
            node.children[hashes[start]] = child.parent = fork
            fork.children[child.hashes[fork.depth]] = child
            return fork
        node = child
    return node


def _first_difference(ours: tuple[int, ...], theirs: tuple[int, ...]) -> int:
    return next(compress(count(), map(ne, ours, theirs)), min(len(ours), len(theirs)))


def _fork_read(shared: _Node, lookup: Lookup) -> _Node | None:
    """The fork that a call read up to. That is the only sign of a breakpoint before the last."""
    read, best = lookup.read, None
    node: Entry | None = shared
    while isinstance(node, _Node):
        if not node.measured:
            if best is None or abs(node.tokens - read) < abs(best.tokens - read):
                best = node
        elif node.tokens <= read + lookup.slack:
            return None if node.tokens >= read else best
        else:
            best = None
        node = node.parent
    return None


def _find_edit(prompt: Prompt, shared: int, senders: dict[int, Prompt]) -> None:
    """Blocks that were sent before, though never after this prefix, were missed for what is in front."""
    lookup, (names, hashes, kib) = prompt.lookup, prompt.prefix
    repeated = list(compress(count(shared), map(senders.__contains__, hashes[shared:])))
    if not repeated:
        return
    sized = any(kib)
    anchor = max(repeated, key=kib.__getitem__) if sized else repeated[-1]
    twin, previous = senders[hashes[anchor]], senders[hashes[repeated[-1]]]
    theirs = twin.prefix.hashes
    ours_only = set(hashes[:anchor]).difference(theirs)
    if len(ours_only) > MAX_EDITED:
        return

    if sized:
        stable = sum(map(kib.__getitem__, repeated))
        if prompt.folded and previous.folded and repeated[-1] == len(hashes) - 2:
            stable += min(kib[-1], previous.prefix.kib[-1])
        share = stable / (sum(kib[shared:]) or 1)
    elif (found := _share_by_size(prompt, previous, anchor)) is not None:
        share = found
    else:
        lookup.needs = previous.lookup.needs = "bytes"
        return
    if share > 0.5:
        twin.lookup.entry.wanted = previous.lookup.entry.wanted = True
    places = sorted(map(hashes.index, ours_only)) or [_first_difference(hashes, theirs)]
    replaced = set(theirs[: theirs.index(hashes[anchor])]).difference(hashes)
    versions = frozenset(ours_only | replaced if ours_only else ())
    # A timestamp's own few tokens do not deserve a cause of their own.
    lookup.edit = Edit(tuple(names[place] for place in places), versions, 1 if share > 0.98 else share)


def _share_by_size(prompt: Prompt, previous: Prompt, anchor: int) -> float | None:
    """Without bytes, a changed block is known to be small only if the total barely moves, or only grows."""
    lookup, hashes = prompt.lookup, prompt.prefix.hashes
    growth = lookup.tokens - previous.lookup.tokens
    if anchor == len(hashes) - 1:
        return 1 if abs(growth) <= 32 + lookup.tokens / 1000 else None
    extends = previous.prefix.hashes[-1] == hashes[anchor] or (previous.folded and prompt.folded)
    return 1 - growth / (lookup.tokens - lookup.read) if extends and 0 < growth < lookup.tokens - lookup.read else None
